"""Times sessions and their steps."""
