"""Figures as PNG and PDF files, in a journal's style."""

import os
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mesoq.procedures.outcome import Canvas, Figure

may_fork = False  # set by the command line: another program may not expect it
_IDLE_THREADS = ("mesoq-kernel", "tqdm_monitor")  # QCoDeS leaves the second behind, asleep

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.labelsize": "medium",
    # The physics journals' own typeface, which is also much quicker to embed in a PDF.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 8.5,
    "image.cmap": "viridis",
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


def draw_figures(folder: Path, figures: Sequence[Figure]) -> None:
    """Write each figure's two files.

    Matplotlib holds the interpreter's lock, so only processes can draw side by side, and only
    forked ones start soon enough.
    """
    cores = len(os.sched_getaffinity(0)) if _can_fork() else 1
    shares = [figures[first::cores] for first in range(min(cores, len(figures)))]
    painters = [None, *(_forked_painter(folder, share) for share in shares[1:])]
    for share, painter in zip(shares, painters, strict=False):
        # The share of a painter that failed is drawn here, where its error can be raised.
        if painter is None or os.waitpid(painter, 0)[1]:
            _draw(folder, share)


def _can_fork() -> bool:
    """Only where no thread is left but the main one and idle ones.

    So never while a rack is open: a child would hold its links, and forking would stall its guard.
    """
    others = set(threading.enumerate()) - {threading.main_thread()}
    is_alone = all(thread.name.startswith(_IDLE_THREADS) for thread in others)
    return may_fork and is_alone and sys.platform == "linux"


def _forked_painter(folder: Path, figures: Sequence[Figure]) -> int | None:
    """The number of a process that draws these figures, if the system has room for one."""
    import matplotlib.backends.backend_pdf  # noqa: F401  # once, for all processes

    # Python warns of the idle threads.
    with suppress(OSError), warnings.catch_warnings(action="ignore"):
        if painter := os.fork():
            return painter
        try:
            _draw(folder, figures)
            os._exit(0)
        finally:
            os._exit(1)
    return None


def _draw(folder: Path, figures: Sequence[Figure]) -> None:
    import matplotlib.figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    for figure in figures:
        with matplotlib.rc_context(_STYLE):
            canvas = matplotlib.figure.Figure(figsize=figure.inches, dpi=220)
            FigureCanvasAgg(canvas)  # so that the layout and the PNG measure each text only once
            figure.draw(canvas)
            _lay_out_once(canvas)
            png = folder / f"{figure.name}.png"
            canvas.savefig(png, dpi="figure", pil_kwargs={"compress_level": 2})
            canvas.savefig(png.with_suffix(".pdf"), dpi=600)


def _lay_out_once(canvas: Canvas) -> None:
    """Each ``savefig`` would otherwise draw twice, and lay the figure out anew."""
    import matplotlib

    if engine := canvas.get_layout_engine():
        engine.execute(canvas)
    matplotlib.rcParams["figure.constrained_layout.use"] = False
    canvas.set_layout_engine(None)
