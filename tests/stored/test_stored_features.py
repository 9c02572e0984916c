"""A stored model is of no use once the ear or an encoding has changed, so both are held still."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from mesoq.procedures.models.stored import StoredModel
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.encodings import clip_encoding

# What the first release made of the clip 6_espeak-gb_0: ten nodes' pooled pattern indices, and
# how often each word of four pixels occurs.
MASKED = [293.24, 242.35, 190.52, 306.99, 296.19, 282.37, 228.5, 214.95, 237.83, 224.53]
PIXELS = [323, 15, 5, 13, 4, 0, 4, 14, 18, 2, 0, 0, 13, 2, 11, 216]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def encoding_of(folder):
    return StoredModel.load(folder).model.encoding


def test_the_ear_hears_what_a_model_stored(stored):
    images = cochleagrams(sorted((stored / "clips").iterdir()))
    kept = StoredModel.load(stored / "finished/masked").adapter.images
    assert images / images.max(axis=(1, 2), keepdims=True) == pytest.approx(kept, abs=1e-3)


def test_stored_encodings_give_their_features(stored):
    (image,) = cochleagrams([stored / "clips/6_espeak-gb_0.flac"])
    masked, pixels = (encoding_of(stored / "finished" / kind) for kind in ("masked", "pixels"))
    assert masked.pool(masked.uses(image).astype(np.float32))[:10] == pytest.approx(
        MASKED, abs=0.01
    )
    assert np.bincount(pixels.uses(image)).tolist() == PIXELS


def test_a_seed_draws_the_masks_that_it_drew(stored):
    kept = encoding_of(stored / "finished/masked")
    drawn = clip_encoding(PatternChoice(max_patterns=100), 4, 30)
    for name in ("masks", "lowest_bands", "centres", "pooling"):
        assert getattr(drawn, name) == pytest.approx(getattr(kept, name))
