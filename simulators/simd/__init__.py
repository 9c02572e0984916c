"""Arithmetic on eight numbers at once, for the simulators' kernels."""
