"""Finds clips that are one recording twice, and would land in both training and test."""

import numpy as np
from scipy.spatial import KDTree

from mesoq.typing import Integers, Singles

# Between cochleagrams of unit length. No two takes in FSDD are nearer than 0.14.
_SAME = 0.05
_BLOCK = 8


def originals(images: Singles, labels: Integers) -> Integers:
    """The numbers of the clips to keep: the first of each set of copies within a class."""
    lengths = np.sqrt(np.einsum("nct,nct->n", images, images)).clip(1e-30)
    # Scaled sums over blocks are never further apart than the images, and are quick to search.
    blocks = images.reshape(len(images), -1, _BLOCK, images.shape[2] // _BLOCK, _BLOCK)
    coarse = blocks.sum(axis=(2, 4)).reshape(len(images), -1) / (_BLOCK * lengths[:, None])
    kept = np.ones(len(images), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        tree = KDTree(coarse[members])
        for n in members:
            if kept[n]:
                near = members[tree.query_ball_point(coarse[n], _SAME)]
                near = near[near > n]
                gaps = images[near] / lengths[near, None, None] - images[n] / lengths[n]
                kept[near[np.linalg.norm(gaps, axis=(1, 2)) < _SAME]] = False
    return np.flatnonzero(kept)
