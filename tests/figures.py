"""Finding labels that collide, or leave their figure."""

from itertools import combinations

from matplotlib.text import Text
from matplotlib.transforms import Bbox

from mesoq.procedures import drawing
from mesoq.procedures.outcome import COLUMN, PAGE


def collisions(canvas):
    hidden = set()
    for axes in canvas.axes:
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            for tick in [*axis.majorTicks, *axis.minorTicks]:
                in_use = tick in (*axis.get_major_ticks(), *axis.get_minor_ticks())
                if not (axes.axison and in_use and low <= tick.get_loc() <= high):
                    hidden |= {tick.label1, tick.label2}
    boxes = [
        (text.get_text(), text.get_window_extent().padded(-1.5))
        for text in canvas.findobj(Text)
        if text.get_visible() and text.get_text().strip() and text not in hidden
        if text.get_rotation() % 90 == 0  # a slanted label's box is mostly empty
    ]
    page = canvas.bbox.padded(1)
    found = [
        f"{text!r} is cut off"
        for text, box in boxes
        if Bbox.union([page, box]).bounds != page.bounds
    ]
    pairs = combinations(boxes, 2)
    return found + [f"{a!r} meets {b!r}" for (a, one), (b, other) in pairs if one.overlaps(other)]


def watch_figures(monkeypatch):
    """From now on, the list that is returned gains a line for each fault in a report's figure."""
    faults, lay_out = [], drawing._lay_out_once

    def checked(canvas):
        lay_out(canvas)
        canvas.draw_without_rendering()
        faults.extend(collisions(canvas))
        if canvas.get_figwidth() not in (COLUMN, PAGE):
            faults.append(f"a figure is {canvas.get_figwidth()} inches wide")

    monkeypatch.setattr(drawing, "_lay_out_once", checked)
    return faults
