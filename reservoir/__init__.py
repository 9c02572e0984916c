"""Learning: the ear, encodings, sampling, readouts and data sets."""
