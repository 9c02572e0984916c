"""The parameters that ``forecast`` and ``grid`` share."""

from typing import TYPE_CHECKING, Any

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.procedures.base import Experiment

if TYPE_CHECKING:
    from mesoq.reservoir.qfwp.architecture import Architecture
    from mesoq.reservoir.qfwp.recipes import Recipe
    from mesoq.reservoir.series import Series
    from mesoq.reservoir.temporal.scaling import Scaled

MAX_QUBITS = 256
MAX_LAYERS = 1000  # each engine has its own, lower limit
MAX_WINDOW = 100_000
_EPOCHS = {"tuned": 300, "paper": 100}


class TrainsProgrammers(Experiment):
    column = Parameter(
        "Column", default="", description="A name, or a position from zero; needed if several fit."
    )
    recipe = ListParameter(
        "Recipe",
        choices=list(_EPOCHS),
        default="tuned",
        description="paper is the published protocol, whose scaling sees the test part.",
    )
    learn = ListParameter(
        "Learn",
        choices=["auto", "values", "changes", "relative"],
        default="auto",
        description="auto takes a drifting series' changes, relative ones if they grow with it.",
    )
    epochs = IntegerParameter(
        "Epochs",
        default=0,
        minimum=0,
        maximum=100_000,
        description="0 is the recipe's own: {tuned} tuned, {paper} paper.".format(**_EPOCHS),
    )
    batch = IntegerParameter(
        "Batch",
        default=0,
        minimum=0,
        maximum=4096,
        description="Windows for each step; 0 is the recipe's own: 16 tuned, 4 paper.",
    )
    readout = ListParameter(
        "Qubits read",
        choices=["four", "all"],
        default="four",
        description="The first four, or all.",
    )

    def checked_settings(self) -> dict[str, Any]:
        """Record the numbers in use, so that a later default cannot change a resumed run."""
        super().checked_settings()
        self.epochs = self.epochs or _EPOCHS[self.recipe]
        self.batch = self.chosen_recipe().batch
        return super().checked_settings()

    def chosen_recipe(self) -> "Recipe":
        from mesoq.reservoir.qfwp.recipes import recipe_for

        return recipe_for(self.recipe, self.epochs, self.batch)

    def prepared(self, series: "Series", window: int) -> "Scaled":
        from mesoq.reservoir.temporal.scaling import scaled

        paper = self.recipe == "paper"
        learn = "values" if paper and self.learn == "auto" else self.learn
        return scaled(series, window, by_whole_series=paper, learn=learn)

    def architecture(self, variant: str, qubits: int, layers: int) -> "Architecture":
        from mesoq.reservoir.qfwp.architecture import Architecture

        read = qubits if self.readout == "all" else min(4, qubits)
        return Architecture(qubits, layers, variant, read)
