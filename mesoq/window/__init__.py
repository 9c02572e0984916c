"""The live window: PyMeasure's managed window, with one queue for every procedure."""
