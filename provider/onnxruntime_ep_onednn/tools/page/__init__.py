"""The HTML page of `explain`."""
