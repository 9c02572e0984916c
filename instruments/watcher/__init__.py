"""A rack from outside the process that opened it: the watcher, and the second terminal."""
