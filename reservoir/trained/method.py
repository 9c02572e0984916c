"""The experiment: train masks through a model of the sample, then apply each test item to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from mesoq.errors import InputError
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.reservoir.task import Advance, Demand, Fit, Settings, Task, unwatched
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.reservoir.trained import MAX_READINGS_PER_ITEM
from mesoq.reservoir.trained.examination import Examination
from mesoq.reservoir.trained.model import BLOCK, TrainedModel
from mesoq.reservoir.trained.training import Trainer

MODELS = (TrainedModel,)

_MOST_SPLITS = 100


def build(task: Task, settings: Settings) -> "TrainedMasks":
    """The method with these settings."""
    return TrainedMasks(settings)


@dataclass(frozen=True)
class TrainedMasks:
    """The `Method` behind ``--encoding trained``."""

    settings: Settings

    def demand(self, task: Task) -> Demand:
        """The budget of readings, unless it is out of bounds."""
        readings = self.settings.readings
        splits = len(task.splits)
        if not 1 <= readings <= MAX_READINGS_PER_ITEM:
            limits = f"from 1 to {MAX_READINGS_PER_ITEM:,}"
            raise InputError(f"--readings must be {limits}, not {readings:,}")
        if (total := readings * len(task.tested)) > MAX_READINGS:
            raise InputError(
                f"applying the test items would take {total:,} readings, and the limit is "
                f"{MAX_READINGS:,}; give fewer --readings"
            )
        if splits > _MOST_SPLITS:
            raise InputError(
                f"masks are trained anew for each of the {splits:,} splits, and the "
                f"limit is {_MOST_SPLITS}; choose another --split"
            )
        lines = splits * self.settings.choice.closer_lines(splits)
        return Demand(readings, False, len(task.tested), BLOCK, lines)

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """Train through every responder at once, and apply the test items to the device.

        Each fit's traces hold ``budgets`` and the ``budget_answers`` for each. The device's also
        hold its ``readings`` of the test items, the ``expected`` ones, and their ``noise``.
        """
        settings = self.settings
        splits = range(len(task.splits))
        trainer = Trainer(task, settings.readings, settings.choice.seed, lambda: advance(0))
        fits = {}
        with one_blas_thread():
            examine = partial(Examination, trainer, folder=settings.folder)
            examinations = side_by_side(examine, list(responders.values()))
            surfaces = list(zip(*(one.surfaces(splits) for one in examinations), strict=True))
            surfaces.append(surfaces[-1][:1])  # for any final split, whose model alone is kept
            jobs = list(zip(task.all_splits, surfaces, strict=False))
            networks = side_by_side(lambda job: trainer.networks(*job), jobs)
            for n, name in enumerate(responders):
                fits[name] = examinations[n].run([job[n] for job in networks if n < len(job)])
                advance(1)
        return fits
