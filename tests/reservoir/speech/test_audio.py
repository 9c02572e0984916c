import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.reservoir.recordings import DEMO
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.cochleagram import cochleagram, cochleagrams

WORD = read_recording(DEMO / "7_espeak-gb_0.flac")


def written(path, samples=WORD / 2, **options):
    soundfile.write(path, samples, 8000, **options)
    return read_recording(path), bytearray(path.read_bytes())


def forget_flac_length(whole):
    whole[21] &= 0xF0
    whole[22:42] = bytes(20)
    return whole


def test_a_flac_file_that_was_written_to_a_pipe_is_read_whole(tmp_path):
    right, whole = written(path := tmp_path / "a.flac")
    path.write_bytes(forget_flac_length(whole))
    assert read_recording(path) == pytest.approx(right)
    soundfile.write(path, np.ones(121 * 8000) / 2, 8000)
    path.write_bytes(forget_flac_length(bytearray(path.read_bytes())))
    with pytest.raises(InputError, match="too long"):
        read_recording(path)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("counted", [0, 2048, 2**32 - 200])
def test_a_wav_file_that_was_never_closed_is_read_whole(tmp_path, subtype, counted):
    right, whole = written(path := tmp_path / "a.wav", subtype=subtype)
    at = whole.index(b"data") + 4
    whole[4:8] = (at - 4 + counted).to_bytes(4, "little")
    whole[at : at + 4] = counted.to_bytes(4, "little")
    path.write_bytes(whole)
    assert read_recording(path) == pytest.approx(right)


def test_a_tag_behind_a_wav_file_is_not_sound(tmp_path):
    right, whole = written(path := tmp_path / "a.wav")
    path.write_bytes(whole + b"TAG" + b"seven".ljust(125))
    assert read_recording(path) == pytest.approx(right)


def test_all_unusable_files_are_counted_in_one_message(tmp_path):
    written(tmp_path / "good.wav")
    (tmp_path / "a.mp3").write_bytes(b"\0\0\0\x14ftypM4A " + bytes(2000))
    for n in range(11):
        (tmp_path / f"b{n:02}.wav").touch()
    message = r"^12 of 13 clips .*a\.mp3 is an MP4 or M4A .*b08\.wav is empty\. And 2 more$"
    with pytest.raises(InputError, match=message):
        cochleagrams(sorted(tmp_path.iterdir()))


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
