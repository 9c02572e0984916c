"""Features of many clips, through a table or by measuring every use."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import Lookup, content_keys, measure_every
from mesoq.reservoir.speech.encodings import ClipEncoding
from mesoq.simulators.compiled import in_threads
from mesoq.typing import Floats, Singles


class Features(NamedTuple):
    """Each clip as training sees it, and as a test does: (clips, features)."""

    training: Singles
    test: Singles


def looked_up(
    images: Singles,
    encoding: ClipEncoding,
    lookups: Sequence[Lookup],
    advance: Callable[[int], None] = lambda count: None,
) -> list[Singles]:
    """The clips' features through each of the tables."""
    width = len(encoding.uses(images[0]))
    features = [np.empty((len(images), width), np.float32) for _ in lookups]

    def fill(part: slice) -> None:
        for n in range(part.start, part.stop):
            uses = encoding.uses(images[n])[None]
            key = content_keys(uses.reshape(1, -1))
            for own, lookup in zip(features, lookups, strict=True):
                own[n] = encoding.pool(lookup.read(uses, key)[0])
            advance(1)

    in_threads(fill, len(images), 16)
    return features


def measured(
    images: Singles, encoding: ClipEncoding, probe: Probe, volts: Floats, rng: np.random.Generator
) -> Singles:
    uses = np.array([encoding.uses(image) for image in images])
    readings = measure_every(probe, "every use", volts, uses, rng).astype(np.float32)
    return np.array([encoding.pool(own) for own in readings])


def all_features(
    images: Singles,
    encoding: ClipEncoding,
    bench: CalibratedDevice,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[str, Features]:
    """The device first, then each control."""
    tables = [] if bench.table is None else bench.table.lookups(bench.setup.seed)
    found = looked_up(images, encoding, [*bench.controls.values(), *tables], advance)
    if bench.table is None:
        found += [measured(images, encoding, bench.probe, bench.volts, bench.setup.rng("uses"))] * 2
    controls = {name: Features(own, own) for name, own in zip(bench.controls, found, strict=False)}
    return {"device": Features(*found[-2:])} | controls
