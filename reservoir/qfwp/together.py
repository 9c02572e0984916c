"""Many trainings side by side on the torch engine, each taking the steps it would take alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mesoq.reservoir.qfwp.adam_together import AdamTogether
from mesoq.reservoir.qfwp.cells import Cells, Tick, rows_at_once
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.training import Training
from mesoq.simulators.engines.torch_engine import TorchEngine

MOST_BATCHES_AT_ONCE = 16  # each has a stream of the GPU, and a recording in its memory


def train_together(
    trainings: Sequence[Training], engine: TorchEngine, tick: Tick = lambda: None
) -> Iterator[tuple[int, Trained]]:
    """Each training's place and result. If ``tick`` raises, each stands at its last whole epoch."""
    for training in trainings:
        while training.progress.step:  # another trainer's checkpoint
            training.advance()
            tick()
    for indices in _rounds(trainings, engine):
        batches = [Cells([trainings[n] for n in own], engine, tick) for own in indices]
        _finish(batches, engine, tick)
        for own, cells in zip(indices, batches, strict=True):
            yield from zip(own, _results(cells), strict=True)


def _rounds(trainings: Sequence[Training], engine: TorchEngine) -> Iterator[list[list[int]]]:
    """Batches of like cells, as many at a time as the memory holds."""
    groups = defaultdict(list)
    for index, training in enumerate(trainings):
        model, task = training.architecture, training.task
        data = task.window, len(task.series), task.split
        groups[model.layers, model.readout, training.recipe, data].append(index)
    batches: list[list[int]] = []
    filled = 0.0
    for (_, _, recipe, _), group in groups.items():
        group.sort(key=lambda index: trainings[index].architecture.variant)
        size = max(1, rows_at_once([trainings[n] for n in group], engine) // recipe.batch)
        for first in range(0, len(group), size):
            batch = group[first : first + size]
            if filled + len(batch) / size > 1 or len(batches) == MOST_BATCHES_AT_ONCE:
                yield batches
                batches, filled = [], 0.0
            batches.append(batch)
            filled += len(batch) / size
    if batches:
        yield batches


def _finish(batches: Sequence[Cells], engine: TorchEngine, tick: Tick) -> None:
    adams: dict[Cells, AdamTogether] = {}
    while due := {cells: trainings for cells in batches if (trainings := _due(cells))}:
        # A recording serves for as long as the same cells are due.
        adams = {key: own for key, own in adams.items() if own.cells.trainings == due.get(key)}
        for cells, trainings in due.items():
            if trainings[0].adam_epoch() is None:
                adams.pop(cells, None)
                for part in cells.only(trainings).for_products():
                    _newton_epoch(part)
            elif cells not in adams:
                adams[cells] = AdamTogether(cells.only(trainings))
        for adam in adams.values():
            adam.begin()
        engine.replay({adam.step: adam.steps for adam in adams.values()}, tick)
        for adam in adams.values():
            adam.close()


def _due(cells: Cells) -> list[Training]:
    """A cell that diverges skips the rest of its stage, and waits there for the others."""
    epoch = min(training.progress.epoch for training in cells.trainings)
    return [own for own in cells.trainings if own.progress.epoch == epoch and not own.finished]


def _newton_epoch(cells: Cells) -> None:
    trainings = cells.trainings
    weights = [training.progress.state[0] for training in trainings]
    products = cells.products(weights, [training.fitted for training in trainings])
    steps = {own: own.newton_step(found) for own, found in zip(trainings, products, strict=True)}
    while trials := {own: step.trial for own, step in steps.items() if step.trial is not None}:
        targets = [training.fitted for training in trials]
        errors = cells.only(list(trials)).errors(list(trials.values()), targets)
        for own, found in zip(trials, errors, strict=True):
            steps[own].judge(found)
    test_mses = cells.test_mses([step.weights for step in steps.values()])
    for (own, step), test_mse in zip(steps.items(), test_mses, strict=True):
        own.close_newton(step, test_mse)


def _results(cells: Cells) -> list[Trained]:
    trainings, errors = cells.trainings, {}
    if len(trainings[0].held_out):
        targets = [training.held_out for training in trainings]
        for stage in trainings[0].recipe.finalists:
            errors[stage] = cells.errors([own.progress.ends[stage] for own in trainings], targets)
    return [
        training.result({stage: found[n] for stage, found in errors.items()})
        for n, training in enumerate(trainings)
    ]
