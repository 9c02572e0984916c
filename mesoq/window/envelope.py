"""A curve of any length in a fixed number of points, without losing a spike."""

import numpy as np

from mesoq.typing import Floats

BINS = 2048


class Envelope:
    """The lowest and the highest value of each ``stride`` successive ones."""

    def __init__(self) -> None:
        self.count, self.stride = 0, 1
        self._low, self._high = np.full((2, BINS), np.nan)

    def extend(self, values: Floats) -> None:
        if not len(values):
            return
        while self.count + len(values) > BINS * self.stride:
            self.stride *= 2
            for ends, keep in ((self._low, np.fmin), (self._high, np.fmax)):
                ends[: BINS // 2], ends[BINS // 2 :] = keep(ends[::2], ends[1::2]), np.nan
        first, offset = divmod(self.count, self.stride)
        starts = np.arange(-offset, len(values), self.stride).clip(0)
        bins = slice(first, first + len(starts))
        finite = np.where(np.isfinite(values), values, np.nan)
        for ends, keep in ((self._low, np.fmin), (self._high, np.fmax)):
            ends[bins] = keep(ends[bins], keep.reduceat(finite, starts))
        self.count += len(values)

    def points(self) -> tuple[Floats, Floats]:
        """Positions, counted from one, and values."""
        used = -(-self.count // self.stride)
        positions = np.arange(1, used * self.stride + 1, self.stride, dtype=np.float64)
        if self.stride == 1:
            return positions, self._low[:used].copy()
        return positions.repeat(2), np.stack([self._low, self._high], 1)[:used].ravel()
