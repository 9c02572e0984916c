"""A finished run as a paper needs it: its methods, its figures, and a data set."""
