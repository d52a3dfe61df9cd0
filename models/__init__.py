"""Builders of the demo models and of the benchmark corpus."""
