"""The model as a torch module."""
