"""A conductor as the learning code sees it: calibration, patterns, tables and controls."""
