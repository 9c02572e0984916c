"""One recording, from its file to a single channel at the ear's rate."""

import io
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from mesoq.errors import InputError
from mesoq.reservoir.speech.ear import RATE_HZ
from mesoq.typing import Floats

SUFFIXES = frozenset({".wav", ".flac", ".sph", ".nist", ".aif", ".aiff", ".au", ".ogg", ".mp3"})
MAX_SECONDS = 120
MAX_SAMPLES = 100_000_000  # of all channels together
MIN_SECONDS = 0.02
RATES_HZ = (2_000, 768_000)
_STEPS = {"PCM_S8": 2**-7, "PCM_U8": 2**-7, "PCM_16": 2**-15, "PCM_24": 2**-23}
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile reports for a FLAC file that was written to a pipe
# How files begin that libsndfile cannot decode, whatever their suffix: (offset, bytes, what it is).
_FOREIGN = (
    (4, b"ftyp", "an MP4 or M4A file"),
    (0, b"\x1aE\xdf\xa3", "a WebM or Matroska file"),
    (0, b"0&\xb2u", "a Windows Media file"),
    (0, b"#!AMR", "an AMR file"),
    (0, b"\xff\xf1", "an AAC file"),
)


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that is read once, from its start."""

    def seekable(self) -> bool:
        # soundfile would seek after each read, which fails where the length is unknown.
        return False


def read_recording(path: Path) -> Floats:
    """The loudest channel of an audio file, at 8 kHz and with a peak near one: (samples,)."""
    try:
        with path.open("rb", buffering=0) as raw, _Stream(_source(raw), closefd=False) as file:
            rate, subtype = file.samplerate, file.subtype
            if not RATES_HZ[0] <= rate <= RATES_HZ[1]:
                limits = f"{RATES_HZ[0]:,} to {RATES_HZ[1]:,}"
                raise InputError(f"{path} has a rate of {rate:,} Hz, outside {limits}")
            most = min(MAX_SECONDS * rate, MAX_SAMPLES // file.channels)
            too_long = most < file.frames != _UNKNOWN_LENGTH
            channels = file.read(0 if too_long else min(file.frames, most + 1), always_2d=True)
            if too_long or len(channels) > most:
                limits = f"{MAX_SECONDS} s and {MAX_SAMPLES:,} samples"
                raise InputError(f"{path} is too long for one clip: the limits are {limits}")
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path} {_why_unreadable(path, error.error_string)}") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name its recordings, as {path / '*.wav'}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if not len(channels):
        raise InputError(f"{path} is empty: it holds no samples")
    return at_ear_rate(channels, rate, str(path), _STEPS.get(subtype, 0.0))


def _source(raw: BinaryIO) -> int | io.BytesIO:
    """The file's descriptor, or a mended copy of a WAV file that its recorder never closed.

    The header of such a file counts fewer samples than follow it, and usually none.
    """
    head, size = raw.read(4096), raw.seek(0, io.SEEK_END)
    declared, at = 8 + int.from_bytes(head[4:8], "little"), head.find(b"data", 36) + 4
    if head.startswith(b"RIFF") and at > 4 and declared < size < 8 * MAX_SAMPLES:
        end = at + 4 + int.from_bytes(head[at : at + 4], "little")
        raw.seek(end + end % 2)
        following = raw.read(3)
        if end + 1 >= declared and following and following.upper() not in (b"ID3", b"TAG", b"LIS"):
            raw.seek(0)
            mended = bytearray(raw.read())
            mended[4:8] = (size - 8).to_bytes(4, "little")
            mended[at : at + 4] = (size - at - 4).to_bytes(4, "little")
            return io.BytesIO(mended)
    raw.seek(0)
    return raw.fileno()


def _why_unreadable(path: Path, complaint: str) -> str:
    with path.open("rb") as file:
        head = file.read(16)
    for offset, mark, kind in _FOREIGN:
        if head.startswith(mark, offset):
            return f"is {kind} inside, which mesoq cannot decode; convert it to WAV or FLAC"
    return f"cannot be read as audio: {complaint}" if head else "is empty"


def at_ear_rate(channels: Floats, rate_hz: int, name: str, step: float = 0.0) -> Floats:
    """The loudest of (samples, channels), resampled to 8 kHz: (samples,).

    Averaging would cancel channels of opposite polarity. A signal that stays within one
    quantisation ``step`` of a constant is refused as silence; ``name`` is for the message.
    """
    if not np.isfinite(channels).all():
        raise InputError(f"{name} holds samples that are not finite numbers")
    if len(channels) < MIN_SECONDS * rate_hz:
        length = f"{1e3 * len(channels) / rate_hz:.3g} ms"
        raise InputError(f"{name} is too short: {length}, where {1e3 * MIN_SECONDS:g} are needed")
    signal = channels[:, channels.var(axis=0).argmax() if channels.shape[1] > 1 else 0]
    if np.ptp(signal) <= 2 * step:
        raise InputError(f"{name} is silent")
    signal = signal - signal.mean()
    signal /= np.abs(signal).max()
    if rate_hz == RATE_HZ:
        return np.asarray(signal)
    from scipy.signal import resample_poly  # slow to import

    ratio = Fraction(RATE_HZ, rate_hz).limit_denominator(1000)
    taps = _low_pass(max(ratio.numerator, ratio.denominator))
    return np.asarray(resample_poly(signal, ratio.numerator, ratio.denominator, window=taps))


@cache
def _low_pass(factor: int) -> Floats:
    """Sharper than SciPy's default, since the ear's top channels lie just under 4 kHz."""
    from scipy.signal import firwin

    return np.asarray(firwin(48 * factor + 1, 1 / factor, window=("kaiser", 7.0)))
