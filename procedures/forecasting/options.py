"""The parameters that ``forecast`` and ``grid`` share."""

from typing import TYPE_CHECKING

from pymeasure.experiment import BooleanParameter, IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.folder import FORMAT
from mesoq.procedures.reading import ReadsTables

if TYPE_CHECKING:
    from mesoq.reservoir.qfwp.training import Training
    from mesoq.reservoir.series import Series
    from mesoq.reservoir.temporal.windowed import View, WindowedSeries
    from mesoq.reservoir.windows import Windows
    from mesoq.simulators.engine import Engine

MAX_QUBITS = 256
MAX_LAYERS = 1000  # each engine has its own, lower limit
MAX_WINDOW = 100_000
_EPOCHS = {"tuned": 300, "paper": 100}


class TrainsProgrammers(ReadsTables):
    """A procedure that trains QFWPs on a series."""

    column = Parameter(
        "Column",
        default="",
        description="Names or positions from zero, between commas; needed if several fit.",
    )
    recipe = ListParameter(
        "Recipe",
        choices=list(_EPOCHS),
        default="tuned",
        description="paper is the published protocol, whose scaling sees the test part.",
    )
    learn = ListParameter(
        "Learn",
        choices=["auto", "values", "residuals", "changes", "relative"],
        default="auto",
        description="auto takes a drifting series' changes, relative ones if they grow with it.",
    )
    epochs = IntegerParameter(
        "Epochs",
        default=0,
        minimum=0,
        maximum=100_000,
        description="0 is the recipe's own: 300 tuned, 100 paper.",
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
        description="The first four, and at least one for each column, or all.",
    )
    lstm = BooleanParameter(
        "LSTM",
        default=False,
        description="Also train an LSTM with as many weights, by the same recipe.",
    )

    format = FORMAT  # of the run folder, so that a resumed run sees its series as it did then

    def checked_settings(self) -> Json:
        """Record the numbers in use, so that a later default cannot change a resumed run."""
        from mesoq.reservoir.qfwp.recipes import recipe_for

        super().checked_settings()
        self.epochs = self.epochs or _EPOCHS[self.recipe]
        self.batch = recipe_for(self.recipe, self.epochs, self.batch).batch
        return super().checked_settings()

    def prepared(self, series: "Series", window: int) -> tuple["WindowedSeries", "View"]:
        """The series, scaled and split as the recipe says, and the view that ``learn`` names."""
        from mesoq.procedures.migrations import migrated_view
        from mesoq.reservoir.temporal.windowed import WindowedSeries

        paper = self.recipe == "paper"
        data = WindowedSeries.of(series, window, by_whole_series=paper)
        learn = "values" if paper and self.learn == "auto" else self.learn
        return data, migrated_view(data, learn, self.format)

    def trainings(
        self,
        variant: str,
        qubits: int,
        layers: int,
        examples: "Windows",
        seed: int,
        engine: "Engine",
        digital: bool = True,
    ) -> dict[str, "Training"]:
        """That of a QFWP with an input and an output for each column, and then its controls'."""
        from mesoq.reservoir.qfwp.architecture import Architecture
        from mesoq.reservoir.qfwp.lstm import Lstm
        from mesoq.reservoir.qfwp.recipes import recipe_for
        from mesoq.reservoir.qfwp.runners import DIGITAL
        from mesoq.reservoir.qfwp.training import Training

        columns = examples.inputs.shape[1]
        if columns > qubits:
            raise InputError(f"{columns} columns need --qubits {columns} or more: each turns one")
        read = qubits if self.readout == "all" else 0
        model = Architecture(qubits, layers, variant, read, columns, columns)
        recipe = recipe_for(self.recipe, self.epochs, self.batch)
        trainings = {"QFWP": Training(model, recipe, examples, seed, engine)}
        if digital:
            trainings["digital"] = Training(model, recipe, examples, seed, DIGITAL)
        if self.lstm:  # it has no circuit, and so none that limits its size
            trainings["lstm"] = Training(Lstm.like(model), recipe, examples, seed, DIGITAL)
        return trainings
