"""Many QFWPs trained over variants, sizes, seeds and series."""
