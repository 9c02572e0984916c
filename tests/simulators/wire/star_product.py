"""The slow, obvious form of the wire: dense scattering matrices joined by the star product."""

import numpy as np


def star(first, second):
    t1, rp1, r1, tp1 = first
    t2, rp2, r2, tp2 = second
    identity = np.eye(len(t1))
    forward = np.linalg.solve(identity - rp1 @ r2, t1)
    backward = np.linalg.solve(identity - r2 @ rp1, tp2)
    return t2 @ forward, rp2 + t2 @ rp1 @ backward, r1 + tp1 @ r2 @ forward, tp1 @ backward


def dense_blocks(phases, mean_free_path, going_left=None):
    """(t, r', r, t') for one pattern's phases, of shape (gaps, modes).

    In a field, the phases ``going_left`` differ from those going right.
    """
    modes = phases.shape[1]
    theta = 2 * np.arcsin(np.sqrt(modes / (1 + mean_free_path)))
    scatter = np.full((modes, modes), (np.exp(1j * theta) - 1) / (2 * modes))
    whole = impurity = (np.eye(modes) + scatter, scatter, scatter, np.eye(modes) + scatter)
    going_left = phases if going_left is None else going_left
    for right, left in zip(np.exp(1j * phases), np.exp(1j * going_left), strict=True):
        t, rp, r, tp = whole
        whole = star((right[:, None] * t, right[:, None] * rp * left, r, tp * left), impurity)
    return whole


def dense_conductance(phases, mean_free_path):
    """In e^2/h, for phases of shape (patterns, gaps, modes)."""
    return np.array([2 * np.sum(abs(dense_blocks(p, mean_free_path)[0]) ** 2) for p in phases])


def dense_in_field(wire, volts, field_T, energy_K=0.0):
    """The conductance of a coherent wire in e^2/h, at one field and one energy."""
    right, left = (wire.phases(volts, sign * field_T, energy_K) for sign in (1, -1))
    blocks = (
        dense_blocks(r, wire.mean_free_path, back) for r, back in zip(right, left, strict=True)
    )
    return np.array([2 * np.sum(abs(t) ** 2) for t, *_ in blocks])


def dense_terminals(wire, volts, field_T=0.0, kicks=0.0):
    """(patterns, terminals) in e^2/h: what leaves by each group of modes, from the far lead."""
    right, left = (wire.phases(volts, sign * field_T) + kicks for sign in (1, -1))
    blocks = (
        dense_blocks(r, wire.mean_free_path, back) for r, back in zip(right, left, strict=True)
    )
    by_mode = np.array([2 * np.sum(abs(backwards) ** 2, axis=1) for *_, backwards in blocks])
    first_modes = np.arange(wire.terminals) * wire.modes // wire.terminals
    return np.add.reduceat(by_mode, first_modes, axis=1)
