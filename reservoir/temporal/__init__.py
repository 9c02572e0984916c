"""Time series through a conductor: scaling, encodings and models."""
