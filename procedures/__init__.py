"""Procedures, the run folder and its report."""
