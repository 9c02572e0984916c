"""The readings of a run, stored in a QCoDeS database."""
