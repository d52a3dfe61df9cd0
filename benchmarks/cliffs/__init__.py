"""Hunts for graphs that take much longer here than on the CPU provider."""
