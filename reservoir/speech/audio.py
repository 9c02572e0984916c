"""One recording, from its file to a single channel at the ear's rate."""

from fractions import Fraction
from functools import cache
from pathlib import Path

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


def read_recording(path: Path) -> Floats:
    """The loudest channel, at 8 kHz. Averaging would cancel channels of opposite polarity."""
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            rate, subtype = file.samplerate, file.subtype
            if not RATES_HZ[0] <= rate <= RATES_HZ[1]:
                limits = f"{RATES_HZ[0]:,} to {RATES_HZ[1]:,}"
                raise InputError(f"{path} has a rate of {rate:,} Hz, outside {limits}")
            if file.frames > MAX_SECONDS * rate or file.frames * file.channels > MAX_SAMPLES:
                limits = f"{MAX_SECONDS} s and {MAX_SAMPLES:,} samples"
                raise InputError(f"{path} is too long for one clip: the limits are {limits}")
            channels = file.read(file.frames, always_2d=True)
    except soundfile.LibsndfileError as error:
        cause = "is empty" if not path.stat().st_size else "cannot be read as audio"
        raise InputError(f"{path} {cause}: {error.error_string}") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name its recordings, as {path / '*.wav'}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if not len(channels):
        raise InputError(f"{path} is empty: it holds no samples")
    return at_ear_rate(channels, rate, str(path), _STEPS.get(subtype, 0.0))


def at_ear_rate(channels: Floats, rate_hz: int, name: str, step: float = 0.0) -> Floats:
    """(samples, channels) -> (samples,). Within one ``step`` of a constant is dithered silence."""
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
