"""The log, the report and the dumps."""
