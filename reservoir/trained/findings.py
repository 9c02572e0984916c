"""What a run says of the sample's model, and of the readings that were held against it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mesoq.files import Json
from mesoq.reservoir.trained.surface import Surface

_UNLEARNT = 0.5  # of the height: with such an error, masks are trained mostly on what is not there


def unlearnt(surface: Surface) -> list[str]:
    """A sentence with the way out, if the model has not learnt the sample."""
    share = (surface.error / surface.height)[surface.live].min(initial=np.inf)
    if share < _UNLEARNT:
        return []
    found = (
        f"is off by {share:.0%} of its fluctuations" if surface.live.any() else "predicts nothing"
    )
    return [
        f"The model has not learnt this sample within its budget: it {found}. Give fewer "
        "--active-gates, a smaller --amplitude or more --max-patterns."
    ]


def findings(
    surface: Surface, traces: Mapping[str, Any], changes: Sequence[Mapping[str, float]]
) -> tuple[Json, list[str]]:
    """The details for ``result.json``, and the sentences for the summary."""
    misses = np.reshape(traces["readings"] - traces["expected"], (-1, len(surface.noise)))
    applied = np.sqrt(np.sum(misses**2, axis=0) / max(len(misses), 1))
    channels = {
        name: {
            "responds": bool(surface.live[n]),
            "fluctuation": surface.height[n] if surface.live[n] else 0.0,
            "white_noise": surface.white[n],
            "held_out_error": surface.noise[n],
            "applied_error": applied[n],
        }
        for n, name in enumerate(["conductance", *traces["channels"]])
    }
    again = sum(change["items_applied_again"] for change in changes)
    details = {
        "applied_readings": len(misses),
        "table_error_e2_h": applied[0],
        "channels": channels,
        "slow_noise_V": surface.wander_V,
        "sample_changes": changes,
        "items_applied_again": again,
    }
    notes = [
        f"The sample's model never saw the {len(misses):,} test readings, and misses their "
        f"conductance by {applied[0]:.2g} e²/h RMS; white noise explains {surface.white[0]:.2g}. "
        "Training items were not applied: their score is the model's."
    ]
    if surface.live.any():
        shares = [
            f"{name} {found['applied_error'] / found['fluctuation']:.0%}"
            if found["responds"]
            else f"{name} does not follow the gates, and is left out"
            for name, found in channels.items()
        ]
        wander = f"{1e3 * surface.wander_V:.2g} mV"
        notes.append(
            f"Of each channel's fluctuations, it misses: {'; '.join(shares)}. Masks were trained "
            f"with the white noise, and for the rest with gates that wander by {wander}."
        )
    if changes:
        times = "once" if len(changes) == 1 else f"{len(changes)} times"
        notes.append(
            f"The sample changed {times} during the test, by more than its noise explains. It was "
            f"measured again and the masks were trained anew; {again:,} test items were applied "
            "again, and their first readings are left out of the score."
        )
    return details, notes
