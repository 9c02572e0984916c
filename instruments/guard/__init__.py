"""What keeps a sample safe: limits, ramps, interlocks and the exit policy."""
