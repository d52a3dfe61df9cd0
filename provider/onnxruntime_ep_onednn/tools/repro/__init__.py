"""Writes a fault as files that reveal nothing of the model."""
