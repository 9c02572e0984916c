"""Physics, with arrays in and arrays out."""
