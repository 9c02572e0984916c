"""The trained layer that turns conductances into an answer."""
