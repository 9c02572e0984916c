"""The figures of a speech run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import COLUMN, Canvas, Figure, literal
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.ear import RATE_HZ, centre_frequencies
from mesoq.reservoir.speech.encodings import black_pixels
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.procedures.transport.speech import Speech

_MOST_LABELS = 20


def one_clip(speech: "Speech", encoding: str) -> list[Figure]:
    """The first clip's waveform and cochleagram."""
    path = speech.recordings.clips[0].path
    image = speech.task.inputs[0]
    signal = read_recording(path)
    hertz = centre_frequencies()
    seconds = np.arange(len(signal)) / RATE_HZ
    pictures = {"firing rate (relative)": image / (image.max() or 1)}
    if encoding == "pixels":
        pictures["pixel"] = black_pixels(image)

    def waveform(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="Time (s)", ylabel="Amplitude (of its peak)")
        axes.plot(seconds, signal, linewidth=0.5)

    def cochleagram(canvas: Canvas) -> None:
        panels = canvas.subplots(len(pictures), squeeze=False)[:, 0]
        for axes, (name, picture) in zip(panels, pictures.items(), strict=True):
            drawn = axes.imshow(picture, aspect="auto", cmap="binary" if name == "pixel" else None)
            axes.set_yticks(range(0, len(hertz), 9), [f"{f:.0f}" for f in hertz[::9]])
            axes.set(xlabel="Frame", ylabel="Channel's centre (Hz)")
            if name != "pixel":
                canvas.colorbar(drawn, label=name.capitalize())

    channels, frames = np.indices(image.shape).reshape(2, -1)
    return [
        Figure(
            "waveform",
            f"{path.name} at 8 kHz.",
            waveform,
            {"time_s": seconds, "amplitude": signal},
            inches=(COLUMN, 1.6),
        ),
        Figure(
            "cochleagram",
            "The same word through Lyon's passive ear: 64 channels by 40 frames.",
            cochleagram,
            {"centre_Hz": hertz[channels], "frame": frames}
            | {name: picture.ravel() for name, picture in pictures.items()},
            inches=(COLUMN, 2.2 * len(pictures)),
        ),
    ]


def learning_curve(curves: Mapping[str, tuple[Floats, Floats]], synthetic: bool) -> Figure:
    """The softmax network's training and test accuracy after each epoch."""
    epochs = np.arange(1, len(curves["device"][0]) + 1)

    def draw(canvas: Canvas) -> None:
        label = "Accuracy on synthetic speech (%)" if synthetic else "Accuracy (%)"
        axes = canvas.add_subplot(xlabel="Epoch", ylabel=label)
        for n, (name, (training, test)) in enumerate(curves.items()):
            axes.plot(epochs, 100 * test, f"C{n}-", label=name)
            axes.plot(epochs, 100 * training, f"C{n}:")
        axes.plot([], [], "k:", label="in training")
        canvas.legend(loc="outside upper center", ncols=3)

    numbers = {
        f"{name}_{part}": values
        for name, both in curves.items()
        for part, values in zip(("train", "test"), both, strict=True)
    }
    caption = (
        "The paper's single-layer network, epoch by epoch, on the first split: "
        "test (solid) and training (dotted)."
    )
    return Figure("learning_curve", caption, draw, {"epoch": epochs} | numbers, (COLUMN, 2.8))


def confusion(
    truth: Integers, guesses: Integers, classes: Sequence[str], items: str, truly: str = "Spoken"
) -> Figure:
    """How many of the test ``items`` of each class were taken for each class."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (truth, guesses), 1)

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="Recognised as", ylabel=truly)
        image = axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")  # squares cut labels off
        canvas.colorbar(image, label=items).ax.locator_params(axis="y", integer=True)
        if len(classes) > _MOST_LABELS:
            return
        names = [literal(name[:12]) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            colour = "w" if counts[row, column] > counts.max() / 2 else "k"
            size = min(7, 200 / len(names) / max(len(str(counts.max())), 2))
            axes.text(
                column, row, counts[row, column], ha="center", va="center", c=colour, size=size
            )

    return Figure(
        "confusion",
        "What the device made of each test item.",
        draw,
        {truly.lower(): classes} | {f"as {name}": counts[:, n] for n, name in enumerate(classes)},
        inches=(COLUMN, 2.9),
    )
