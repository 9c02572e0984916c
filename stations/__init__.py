"""Station files that ship with mesoq."""
