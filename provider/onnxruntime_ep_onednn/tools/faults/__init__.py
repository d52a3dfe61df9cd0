"""Tries a case on both providers, and finds where they part."""
