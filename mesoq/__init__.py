"""A lab controller that computes with mesoscopic conductors."""

__version__ = "0.1.0"
