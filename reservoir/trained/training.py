"""Gradient descent on masks and readout, through the device's surface and those of its controls.

All the surfaces train side by side, on the same batches and with the same noise. Drives count in a
surface's widths and readings in its height, so that the settings suit any sample.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from mesoq.reservoir.readout.ridge import Linear, Split
from mesoq.reservoir.task import Task
from mesoq.reservoir.trained.frames import (
    BANDS,
    FRAMES,
    band_means,
    conditioned,
    frame_means,
    frames_of,
)
from mesoq.reservoir.trained.lookup import look_up
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

Poll = Callable[[], object]  # called often; it raises to stop the training

_BATCH = 128
_EDGE = 0.9  # places beyond are penalised, so that clipping at the box does no computing
_ROW_PENALTIES = (0.03, 1.0, 30.0)
_WARPS, _HAZES = 512, 2048


@dataclass(frozen=True)
class _Settings:
    """How one kind of item is trained."""

    steps: int
    batch: int
    start: float  # the spread of the first drives, in widths
    mask_rate: float
    readout_rate: float
    extra_noise: float = 0.0  # on each reading, in heights
    smoothing: float = 0.0  # of the labels
    decay: float = 0.0


@dataclass(frozen=True)
class _Items:
    """Training items, as the masks are to see them."""

    draw: Callable[[int], tuple[Tensor, Tensor]]  # so many (frames, wanted outputs) at random
    count: int
    mean: Floats  # (bands,): taken off the frames
    spread: Floats  # (bands,): by which they are then divided
    windows: Integers
    support: Floats  # (length * bands, masks): how much of each input a mask may draw on
    settings: _Settings


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A block in which torch keeps to the calling thread: these steps are too small to share."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def train(
    task: Task, split: Split, surfaces: Sequence[Surface], readings: int, seed: int, poll: Poll
) -> list[Network]:
    """A network for each surface, from the split's training items alone.

    For rows, the split's validation items first choose each surface's penalty on the weights.
    """
    rows, rng = task.training(split), np.random.default_rng([seed, *b"trained"])
    offset, scale = np.zeros(task.classes), np.ones(task.classes)
    if not task.classes:
        offset, scale = task.wanted[rows].mean(axis=0), _spread(task.wanted[rows])

    def fit(
        own: Integers, tried: Sequence[Surface], penalties: Any, effort: float
    ) -> list[Network]:
        wanted = _tensor((task.wanted[own] - offset) / scale)
        kind = _clips if task.inputs.ndim == 3 else _rows
        items = kind(task.inputs[own], wanted, readings, rng)
        learner = _Learner(items, tried, readings, wanted.shape[1], int(rng.integers(2**31)))
        learner.descend(_tensor(penalties) / len(own), effort, bool(task.classes), poll)
        return learner.networks(offset, scale)

    if task.inputs.ndim == 3:
        return fit(rows, surfaces, np.zeros(len(surfaces)), 1.0)
    held = split.validations[0]
    tried = [surface for surface in surfaces for _ in _ROW_PENALTIES]
    trials = fit(np.setdiff1d(rows, held), tried, _ROW_PENALTIES * len(surfaces), 1 / 3)
    losses = [_held_out_loss(network, task, held, scale) for network in trials]
    best = np.reshape(losses, (len(surfaces), -1)).argmin(axis=1)
    return fit(rows, surfaces, np.take(_ROW_PENALTIES, best), 1.0)


def _held_out_loss(network: Network, task: Task, rows: Integers, scale: Floats) -> float:
    outputs = network.readout(network.expected(frames_of(task.inputs[rows])))
    if task.classes:
        return float(functional.cross_entropy(_tensor(outputs), _tensor(task.wanted[rows])))
    noise = network.surface.noise**2 * (network.readout.weights**2).sum(axis=0)
    return float(np.sum((((outputs - task.wanted[rows]) ** 2).mean(axis=0) + noise) / scale**2))


def _rows(inputs: Floats, wanted: Tensor, readings: int, rng: np.random.Generator) -> _Items:
    """Each mask mixes all the columns."""
    count, columns = inputs.shape
    mean, spread = inputs.mean(axis=0), _spread(inputs)
    frames = _tensor((inputs - mean) / spread)[:, None]

    def draw(batch: int) -> tuple[Tensor, Tensor]:
        if batch == count:
            return frames, wanted
        chosen = torch.from_numpy(rng.integers(count, size=batch))
        return frames.index_select(0, chosen), wanted.index_select(0, chosen)

    settings = _Settings(int(np.clip(count, 600, 4000)), min(2 * _BATCH, count), 0.15, 0.04, 0.01)
    windows, support = np.zeros((1, 1), int), np.ones((columns, readings))
    return _Items(draw, count, mean, spread, windows, support, settings)


def _clips(images: NDArray[Any], wanted: Tensor, readings: int, rng: np.random.Generator) -> _Items:
    """Each mask keeps to a few bands and frames. Clips are warped, hazed and blended in pairs."""
    count, clips = len(images), _tensor(conditioned(images))
    mean = band_means() @ clips.numpy().mean(axis=(0, 1), dtype=float)
    # More readings can bear more disturbance, and need it.
    strength = float(np.clip(np.sqrt(readings / 256), 0.25, 1))
    moments, pitches = (np.arange(FRAMES) + 0.5) / FRAMES, np.linspace(0, 1, BANDS)
    in_time = [0.06 * (1 - moments), 0.06 * moments, 0.08 * np.sin(np.pi * moments)]
    in_time.append(0.04 * np.sin(2 * np.pi * moments))
    in_pitch = [1.5 + 0 * pitches, 1.9 * (2 * pitches - 1), np.sin(2 * np.pi * pitches)]
    over_time = _tensor(frame_means(rng.normal(size=(_WARPS, 4)) @ in_time))
    over_pitch = _tensor(band_means(rng.normal(0, strength, (_WARPS, 3)) @ in_pitch).swapaxes(1, 2))
    haze = gaussian_filter(rng.normal(size=(_HAZES, FRAMES, BANDS)), (0, 1.5, 1))
    microphones = rng.normal(size=(_HAZES, 1, 6)) @ np.cos(np.pi * np.outer(range(1, 7), pitches))
    hazes = _tensor(0.5 * strength * haze / haze.std() + 0.12 * microphones - mean)

    def draw(batch: int) -> tuple[Tensor, Tensor]:
        sources = (clips, over_time, over_pitch, hazes)
        chosen = [torch.from_numpy(rng.integers(len(own), size=batch)) for own in sources]
        clip, left, right, added = map(torch.index_select, sources, [0] * 4, chosen)
        frames, labels = added.baddbmm_(left @ clip, right), wanted.index_select(0, chosen[0])
        share = _tensor(rng.uniform(0, max(strength - 0.5, 0), (batch, 1)))
        blended = frames.lerp(frames.roll(1, 0), share[:, :, None])
        return blended, labels.lerp(labels.roll(1, 0), share)

    # With enough readings, the same masks serve several windows, and so learn from more examples.
    places = int(np.clip(readings // 32, 1, 8)) if readings >= 128 else 1
    length = FRAMES if places == 1 else max(6, FRAMES // places + 4)
    windows = np.linspace(0, FRAMES - length, places).round().astype(int)[:, None] + range(length)
    masks = -(-readings // places)
    bands = np.subtract.outer(pitches, np.linspace(0, 1, masks)) * BANDS / (2 if places > 1 else 3)
    frames = np.subtract.outer(range(length), rng.uniform(0, length - 1, masks)) * (places == 1) / 4
    support = np.exp(-0.5 * (frames[:, None] ** 2 + bands**2)).reshape(-1, masks)
    steps = int(np.clip(count * 3 // 4, 200, 1800 if places == 1 else 1000))
    settings = _Settings(steps, _BATCH, 0.5, 0.03, 0.02, 0.4 * strength, 0.1 * strength**2, 0.05)
    return _Items(draw, count, mean, np.ones(BANDS), windows, support * (support > 1e-3), settings)


class _Learner:
    """The parameters of one network for each surface, stacked along a first axis."""

    def __init__(
        self, items: _Items, surfaces: Sequence[Surface], readings: int, outputs: int, seed: int
    ) -> None:
        self.items, self.surfaces, self.readings = items, surfaces, readings
        self.rng = np.random.default_rng(seed)
        count, masks = len(surfaces), items.support.shape[1]
        support = np.repeat(items.support / np.linalg.norm(items.support, axis=0), 2, axis=1)
        self.widths = _tensor([np.tile(own.widths, masks) for own in surfaces])[:, None]
        self.support = _tensor(support) * self.widths
        self.values = _tensor([(own.values - own.values.mean()) / own.height for own in surfaces])
        self.noise = _tensor([own.noise / own.height for own in surfaces])[:, None, None]
        bends = [own.bends(masks, np.random.default_rng(seed)).reshape(1, -1) for own in surfaces]
        self.bends = _tensor(bends)
        self.rest = self._read(self.bends.repeat(1, len(items.windows), 1))
        first = _tensor(self.rng.normal(0, items.settings.start, support.shape))
        self.masks = first.repeat(count, 1, 1).requires_grad_()
        self.shifts = torch.zeros_like(self.bends, requires_grad=True)
        self.weights = _tensor(np.zeros((count, readings, outputs))).requires_grad_()
        self.intercept = _tensor(np.zeros((count, 1, outputs))).requires_grad_()

    def _read(self, places: Tensor) -> Tensor:
        """(surfaces, items * windows, masks * 2) -> (surfaces, items, readings)."""
        by_item = places.reshape(len(places), -1, len(self.items.windows) * places.shape[2] // 2, 2)
        return look_up(self.values, by_item)[:, :, : self.readings]

    @torch.enable_grad()
    def descend(self, penalties: Tensor, effort: float, classes: bool, poll: Poll) -> None:
        """AdamW for ``effort`` times the usual steps, at a rate that rises and falls."""
        settings, windows = self.items.settings, torch.from_numpy(self.items.windows.ravel())
        groups: list[dict[str, Any]] = [
            {"params": [self.masks]},
            {"params": [self.weights]},
            {"params": [self.shifts, self.intercept], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, 1, (0.9, 0.99), 1e-8, settings.decay, fused=True)
        steps, rates = (
            int(effort * settings.steps),
            [settings.mask_rate, settings.readout_rate, 0.01],
        )
        noises = _tensor(self.rng.normal(size=(16 * settings.batch, self.readings)))
        noise = (self.noise**2 + settings.extra_noise**2).sqrt()
        for step in range(steps):
            if not step % 50:
                poll()
            pace = min((step + 1) / (0.15 * steps), np.cos(np.pi / 2 * step / steps) ** 2)
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = float(rate * pace)
            frames, wanted = self.items.draw(settings.batch)
            seen = frames.index_select(1, windows).reshape(1, -1, self.masks.shape[1])
            centres = self.bends + self.shifts * self.widths
            seen = seen.expand(len(centres), -1, -1)
            places = torch.baddbmm(centres, seen, self.masks * self.support)
            read = self._read(places) - self.rest
            if classes:
                first = int(self.rng.integers(15 * len(frames)))
                read = read + noise * noises[first : first + len(frames)]
                scores = torch.baddbmm(self.intercept, read, self.weights).log_softmax(dim=2)
                wanted = wanted * (1 - settings.smoothing) + settings.smoothing / wanted.shape[1]
                loss = -(scores * wanted).sum() / len(frames)
            else:
                # The likelihood of errors whose size is not known. Noise adds its variance.
                errors = torch.baddbmm(self.intercept, read, self.weights) - wanted
                added = (noise * self.weights).square().sum(dim=1)
                loss = (errors.square().mean(dim=1) + added + 1e-9).log().sum() / 2
            if penalties.any():
                sizes = self.masks.square().sum(dim=(1, 2)) / self.masks.shape[1]
                loss = loss + penalties @ (sizes + self.weights.square().sum(dim=(1, 2)))
            loss = loss + 100 * len(centres) * functional.softshrink(places, _EDGE).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    def networks(self, offset: Floats, scale: Floats) -> list[Network]:
        """The networks in plain units, for targets that were trained as (y - offset) / scale."""
        items, length = self.items, self.items.windows.shape[1]
        centres = self.bends + self.shifts * self.widths
        parts = (self.masks * self.support, centres, self.weights, self.intercept, self.rest)
        found = []
        for n, surface in enumerate(self.surfaces):
            masks, centre, weights, intercept, rest = (
                p[n].detach().double().numpy() for p in parts
            )
            masks = masks / np.tile(items.spread, length)[:, None]
            centre = centre[0] - np.tile(items.mean, length) @ masks
            weights = weights * scale / surface.height * surface.responds
            resting = surface.values.mean() + surface.height * rest[0]
            readout = Linear(weights, offset + scale * intercept[0] - resting @ weights)
            found.append(Network(surface, items.windows, masks, centre, readout))
        return found


def _spread(columns: Floats) -> Floats:
    """Each column's standard deviation, or one where it is constant."""
    spread = columns.std(axis=0)
    return np.where(spread > 1e-12 * abs(columns).max(axis=0), spread, 1.0)


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
