"""The figures of the procedures that measure a conductor."""
