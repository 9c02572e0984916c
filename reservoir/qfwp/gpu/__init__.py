"""Many trainings at once on an NVIDIA GPU, through one kernel."""
