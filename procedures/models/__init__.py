"""Trained models as files in a run folder."""
