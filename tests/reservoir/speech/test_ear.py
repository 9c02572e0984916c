import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lyon.calc import LyonCalc
from lyon.utils import design_lyon_filters
from scipy.signal import resample_poly

from mesoq.errors import InputError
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


@pytest.mark.parametrize(
    ("samples", "subtype", "cause"),
    [
        (np.zeros(0), "PCM_16", "is empty"),
        (np.zeros(4000), "FLOAT", "is silent"),
        (np.full(4000, 0.3), "PCM_16", "is silent"),
        (np.random.default_rng(0).integers(-1, 2, 4000).astype(np.int16), "PCM_16", "is silent"),
        (WORD[900:905], "PCM_16", "too short"),
        (np.append(WORD, np.nan), "FLOAT", "not finite"),
        (np.ones(121 * 8000), "PCM_U8", "too long"),
    ],
)
def test_useless_recordings_are_refused(tmp_path, samples, subtype, cause):
    soundfile.write(tmp_path / "a.wav", samples, 8000, subtype)
    with pytest.raises(InputError, match=rf"a\.wav .*{cause}"):
        read_recording(tmp_path / "a.wav")


@given(st.integers(0, 200), st.binary(max_size=8), st.sampled_from([".wav", ".flac"]))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, place, junk, suffix):
    path = tmp_path_factory.mktemp("clip") / f"a{suffix}"
    soundfile.write(path, WORD / 2, 8000)
    whole = path.read_bytes()
    path.write_bytes(whole[:place] + junk + whole[place + len(junk) :] * bool(junk))
    try:
        assert np.isfinite(cochleagram(read_recording(path))).all()
    except InputError as error:
        assert str(path) in str(error)


def test_public_samples_in_many_encodings(data):
    folder = data / "audio-formats"
    little, big = (read_recording(folder / name) for name in ("00f1set0.wav", "00F1SET1.WAV"))
    assert little == pytest.approx(big)
    plucks = [cochleagram(read_recording(path)).ravel() for path in folder.glob("pluck-*")]
    assert np.corrcoef(plucks).min() > 0.98
    for path in folder.iterdir():
        info = soundfile.info(path)
        if info.duration < 0.02:
            with pytest.raises(InputError, match="too short"):
                read_recording(path)
        else:
            assert len(read_recording(path)) == pytest.approx(8000 * info.duration, abs=2)
