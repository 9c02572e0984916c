"""Forecasts of a series, one at a time or on a grid."""
