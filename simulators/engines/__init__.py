"""Circuit engines beside the built-in one. Each imports its library only when it is built."""
