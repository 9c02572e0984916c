"""Masks that are trained through a model of the sample, so that test items can really be applied.

`surface` is that model, a sum of `waves`. `training` fits a `network` through it,
`applying` sends items to the sample, and `method` does all that for a task, with an `examination`
for each responder. `layer` offers the same model to users' own networks.
"""

MAX_READINGS_PER_ITEM = 1024
