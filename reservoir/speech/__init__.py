"""From recordings to labels: the ear, the encodings and the scores."""
