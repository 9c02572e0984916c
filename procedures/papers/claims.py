"""A published value beside ours and its controls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mesoq.files import Json
from mesoq.procedures.outcome import Figure


@dataclass
class Findings:
    """Claims and figures, gathered in the order of the paper."""

    claims: list[Json] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def show(self, figure: Figure, panel: str, lead: str = "") -> None:
        """Add a figure as this ``panel`` of the paper, with ``lead`` before its caption."""
        caption = f"Transport paper, Figure {panel}. {lead}{figure.caption}"
        self.figures.append(replace(figure, name=f"transport-figure-{panel}", caption=caption))

    def compare(
        self,
        place: str,
        quantity: str,
        published: float,
        values: Mapping[str, float],
        tolerance: float,
        why: str = "",
    ) -> None:
        """Add a claim, with the device's and any control's ``values``, and ``why`` they differ."""
        gap = values["device"] - published
        verdict = "agrees"
        if abs(gap) > tolerance:
            verdict = f"ours is {'higher' if gap > 0 else 'lower'}" + (f": {why}" if why else "")
        self.claims.append(
            {
                "where": place,
                "quantity": quantity,
                "published": published,
                "ours": values["device"],
                "no_device": values.get("no_device"),
                "digital": values.get("digital"),
                "tolerance": tolerance,
                "verdict": verdict,
            }
        )
