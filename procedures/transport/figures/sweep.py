"""The conductance against the amplitude, for each word of bits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mesoq.procedures.curves import MAIN, Quantity, dashes_of
from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Canvas, Figure, literal
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.axes


def binary_figure(
    gates: Sequence[str], volts: Floats, curves: Floats, signal: Quantity = MAIN
) -> Figure:
    """A curve against the amplitude for each word of bits. ``curves`` is (words, amplitudes)."""

    def draw(canvas: Canvas) -> None:
        draw_words(canvas.subplots(), volts, curves, literal(signal.label))
        canvas.legend(loc="outside upper center", ncols=4)

    return Figure(
        "sweep" if signal == MAIN else f"sweep_{signal.name}",
        f"Each binary encoding of {', '.join(gates)}: a 1 moves its gate by V.",
        draw,
        {"V": volts} | {f"word {word}": curve for word, curve in by_word(curves).items()},
        (COLUMN, 2.3 + 0.04 * len(curves)),
    )


def draw_words(
    axes: "matplotlib.axes.Axes", volts: Floats, curves: Floats, label: str = CONDUCTANCE
) -> None:
    """Draw one curve for each word of bits."""
    for n, (word, curve) in enumerate(by_word(curves).items()):
        axes.plot(volts, curve, linestyle=dashes_of(n), label=word)
    axes.set(xlabel="Amplitude V (V)", ylabel=label)


def by_word(curves: Floats) -> dict[str, Floats]:
    """Words are written with the first gate's bit first."""
    bits = len(curves).bit_length() - 1
    return {f"{word:0{bits}b}"[::-1]: curve for word, curve in enumerate(curves)}
