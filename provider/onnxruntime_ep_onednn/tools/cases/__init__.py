"""A model with its inputs and options, and the sessions that run it."""
