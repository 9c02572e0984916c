"""The model and its training step as Numba kernels for the CPU."""
