"""The transport paper's conductance curves, coherent and dephased: Figures 2b and 8."""

import numpy as np

from mesoq.procedures.context import Run
from mesoq.procedures.outcome import PAGE, Canvas, Figure
from mesoq.procedures.papers.claims import Findings
from mesoq.procedures.transport.figures.sweep import binary_figure, by_word, draw_words
from mesoq.reservoir.device.patterns import binary_offsets
from mesoq.simulators import Wire
from mesoq.typing import Floats

COHERENCE = {"2 L": 2.0, "L": 1.0, "0.2 L": 0.2, "0.0001 L": 1e-4}
_TOP_V = 0.4


def word_patterns(points: int) -> tuple[Floats, Floats]:
    """Amplitudes, and the four words of two gates at each."""
    volts = np.linspace(0, _TOP_V, points)
    return volts, binary_offsets(2, np.column_stack([volts, volts]))


def curve_findings(seed: int, found: Findings) -> None:
    """Figure 2b: the conductance of each word against V."""
    volts, patterns = word_patterns(201)
    curves = Wire(gates=2, seed=seed).conductance(patterns).reshape(-1, 4).T
    found.show(binary_figure(["two gates"], volts, curves), "2b")
    size = {"device": float(np.ptp(curves))}
    found.compare("Fig. 2b", "span of the fluctuations, of order e²/h", 1.0, size, 0.7)


def decoherence_findings(run: Run, seed: int, quick: bool, found: Findings) -> None:
    """Figure 8: the same curves at four coherence lengths."""
    volts, patterns = word_patterns(9 if quick else 81)
    length = Wire(gates=2, seed=seed).length
    runs = {}
    errors = []
    with run.progress("decoherence", len(COHERENCE)) as advance:
        for name, share in COHERENCE.items():
            wire = Wire(gates=2, seed=seed, coherence_length=share * length, members=2000)
            mean, error = wire.conductance_with_error(patterns)
            runs[name] = np.array([mean, wire.conductance(patterns)]).reshape(2, -1, 4)
            errors.append(error)
            advance(1)
    gaps = np.abs([first - second for first, second in runs.values()])
    why = f"each of our points has a standard error of {np.mean(errors):.2g} e²/h"
    quantity = "difference between two Monte Carlo runs, in e²/h"
    found.compare("Fig. 8", f"mean {quantity}", 0.01, {"device": gaps.mean()}, 0.003, why)
    found.compare("Fig. 8", f"largest {quantity}", 0.03, {"device": gaps.max()}, 0.01, why)

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(2, 2, sharex=True, sharey=True).ravel()
        for axes, (name, (first, _)) in zip(panels, runs.items(), strict=True):
            draw_words(axes, volts, first.T)
            axes.set_title(f"Coherence length {name}", loc="left")
            axes.label_outer()
        panels[-1].legend(ncols=4)

    numbers = {
        f"coherence {name}, word {word}": curve
        for name, (first, _) in runs.items()
        for word, curve in by_word(first.T).items()
    }
    caption = f"Means over 2,000 members, in a wire of length L; {why}."
    figure = Figure("", caption, draw, {"V": volts} | numbers, inches=(PAGE, 4.2))
    found.show(figure, "8")
