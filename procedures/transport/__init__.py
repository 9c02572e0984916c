"""Procedures that measure a conductor."""
