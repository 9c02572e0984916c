import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lyon.calc import LyonCalc
from lyon.utils import design_lyon_filters
from scipy.signal import resample_poly

from mesoq.reservoir.recordings import DEMO
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.cochleagram import cochleagram, isolate_word
from mesoq.reservoir.speech.ear import centre_frequencies, passive_ear

WORD = read_recording(DEMO / "7_espeak-gb_0.flac")


@pytest.mark.parametrize("level", [0.003, 1, 30])
@pytest.mark.parametrize(("decimation", "tau_factor"), [(1, 3), (40, 1), (97, 3)])
def test_agrees_with_the_lyon_package(level, decimation, tau_factor):
    signal = level * WORD[800:2000]
    theirs = LyonCalc().lyon_passive_ear(signal, 8000, decimation, 8, 0.25, tau_factor=tau_factor)
    ours = passive_ear(signal, decimation, tau_factor)
    assert ours == pytest.approx(theirs, abs=1e-9 * theirs.max())


def test_a_tone_excites_its_own_channel():
    assert centre_frequencies() == pytest.approx(design_lyon_filters(8000, 8, 0.25)[1])
    rates = passive_ear(0.003 * np.sin(2 * np.pi * 1000 / 8000 * np.arange(2000)), 40)
    assert centre_frequencies()[rates[-1].argmax()] == pytest.approx(1000, rel=0.1)


def likeness(path):
    image = cochleagram(read_recording(path))
    assert image.shape == (64, 40)
    return np.corrcoef(image.ravel(), cochleagram(WORD).ravel())[0, 1]


@given(
    rate=st.sampled_from([8000, 11025, 12500, 16000, 44100, 48000]),
    level=st.floats(0.01, 0.8),
    silence=st.integers(0, 12_000),
    signs=st.sampled_from([(1,), (1, 1), (1, -1), (0, 1), (0, 0.5, 1)]),
    form=st.sampled_from(
        [
            ("WAV", "PCM_16"),
            ("WAV", "PCM_24"),
            ("WAV", "FLOAT"),
            ("WAVEX", "DOUBLE"),
            ("RF64", "PCM_32"),
            ("FLAC", "PCM_16"),
            ("NIST", "PCM_16"),
        ]
    ),
)
def test_the_way_a_word_was_recorded_does_not_matter(
    tmp_path_factory, rate, level, silence, signs, form
):
    path = tmp_path_factory.mktemp("clip") / "word.WAV"
    signal = level * resample_poly(np.pad(WORD, (silence, 0)), rate, 8000)
    soundfile.write(path, np.outer(signal, signs), rate, form[1], format=form[0])
    assert likeness(path) > 0.97


def test_rumble_room_noise_and_a_distant_click_are_left_out(tmp_path):
    signal = np.pad(WORD, 8000)
    signal += np.random.default_rng(0).normal(0, 0.01, len(signal)) + 0.1
    signal += 0.2 * np.sin(2 * np.pi * 15 / 8000 * np.arange(len(signal)))
    signal[1000:1004] = 1
    soundfile.write(tmp_path / "a.wav", signal / 2, 8000)
    assert likeness(tmp_path / "a.wav") > 0.94
    word, _ = isolate_word(read_recording(tmp_path / "a.wav"))
    assert len(word) == pytest.approx(len(isolate_word(WORD)[0]), abs=400)


def chirp_in_a_noisy_room():
    time = np.arange(3200) / 8000
    voice = sum(np.sin(2 * np.pi * n * (150 + 100 * time) * time) / n for n in range(1, 16))
    word = np.pad(voice * np.sin(np.pi * time / 0.4) ** 2, 4000)
    # A second sound, which counts as part of the word only because the pause is short.
    word[8700:9100] += 0.5 * np.sin(2 * np.pi * 2500 * time[:400])
    return word + 0.05 * np.sin(np.arange(len(word)) ** 2.0) + np.sin(np.arange(len(word)) / 50)


def test_the_cochleagram_is_the_one_that_stored_models_were_trained_on():
    """A change of any constant between the signal and the image would spoil those models."""
    blocks = [
        cochleagram(signal).reshape(4, 16, 4, 10).mean(axis=(1, 3)).ravel() * 1e5
        for signal in (chirp_in_a_noisy_room(), chirp_in_a_noisy_room()[4000:7200])
    ]
    assert np.concatenate(blocks) == pytest.approx(np.array(STORED.split(), float), rel=1e-5)


STORED = """
4.163921 5.43841 4.363298 5.666729 7.427467 9.138239 6.150759 2.557532 6.882254 8.24336 5.914406
1.320302 4.928199 6.71842 3.806025 0.2815459 3.651409 5.028542 5.611665 4.159685 6.048091
9.187319 8.744985 5.833076 5.366918 8.416715 8.019592 5.647226 3.528193 6.729089 6.374182
3.466276
"""
