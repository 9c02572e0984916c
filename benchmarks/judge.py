"""Whether a batch's values are the sample's, judged against the true conductance.

It shares no code with the acquisition that it judges.
"""

import numpy as np

STRETCH = 16  # consecutive values that are judged together
SIGMAS = 5  # of the noise; chance exceeds that once in a million values


def wrongs(values, states, noise, tolerance=0.05, slack=0.0, one_state=True):
    """What is wrong with the values (n,), in words; nothing if they are right.

    ``states`` (k, n) is the true conductance in each state that the sample had during the batch,
    in the order of time. With ``one_state`` the values must all belong to one of them. Otherwise,
    as in a sweep, they may pass from each to the next. ``slack``, a number or (n,), is what the
    rack itself may add to a value, as by backlash.
    """
    values, states = np.asarray(values), np.atleast_2d(states)
    if not np.isfinite(values).all():
        return ["a value is no number"]
    truths = states if one_state else [_in_turn(values, states)]
    verdicts = [_wrongs(values, truth, noise, tolerance, slack) for truth in truths]
    return min(reversed(verdicts), key=len)


def _in_turn(values, states):
    """The truth that fits best if the sample passes through its states in their order."""
    costs, truth = np.cumsum((values - states[0]) ** 2), [np.zeros(len(values), int)]
    for state in states[1:]:
        misfit = np.cumsum((values - state) ** 2)
        gain = np.r_[0, costs - misfit]  # of changing to this state after so many values
        best = np.minimum.accumulate(gain)
        truth.append(np.maximum.accumulate(np.arange(len(gain)) * (gain == best))[1:])
        costs = misfit + best[1:]
    found, stop = np.empty(len(values)), len(values)
    for state, changes_at in zip(states[::-1], truth[::-1], strict=True):
        start = changes_at[stop - 1] if stop else 0
        found[start:stop], stop = state[start:stop], start
    return found


def _wrongs(values, truth, noise, tolerance, slack):
    errors = values - truth
    beyond = np.sign(errors) * (np.abs(errors) - slack).clip(0)
    found = []
    if (worst := np.abs(beyond).max()) > 2 * tolerance + SIGMAS * noise:
        found.append(f"value {np.abs(beyond).argmax()} is off by {worst:.3g} e^2/h")
    for length in {len(values), min(STRETCH, len(values))}:
        rms = np.sqrt(np.convolve(beyond**2, np.ones(length) / length, "valid").max())
        if rms > np.hypot(tolerance, noise) + SIGMAS * noise / np.sqrt(2 * length):
            found.append(f"{length} values in a row are off by {rms:.3g} e^2/h RMS")
    # These are wrong even where they stay within the tolerance.
    mistakes = {
        "flattened": np.full_like(truth, truth.mean()),
        "a point late": np.r_[truth[0], truth[:-1]],
        "a point early": np.r_[truth[1:], truth[-1]],
    }
    for name, mistaken in mistakes.items():
        way = mistaken - truth
        length = np.linalg.norm(way)
        if beyond @ way > length**2 / 2 and beyond @ way > SIGMAS * noise * length:
            found.append(f"the values are {name}")
    return found
