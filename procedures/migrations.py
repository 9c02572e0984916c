"""What older formats stored, brought up to the present one as it is read.

No file is rewritten, but for the masks with which an unfinished run on one gate goes on.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.batches import SCATTERED, How
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.reservoir.arrays import save_arrays, stored_arrays
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.reservoir.device.patterns import PatternChoice
    from mesoq.reservoir.recordings import Recordings
    from mesoq.reservoir.temporal.windowed import View, WindowedSeries

Stored = dict[str, Any]  # a model's description, or its arrays

_SWEEP_POINTS = 65  # of each gate's calibration, which format 1 counted among the patterns


def migrate_model(description: Stored, arrays: Stored) -> None:
    """Change a model's description and arrays, in place."""
    if "sample.volts" in arrays:  # a model without a sample is stored as it always was
        for step in (_model_from_1, _model_from_2)[description["format"] - 1 :]:
            step(description, arrays)


def _model_from_1(description: Stored, arrays: Stored) -> None:
    """It drove every gate, and a model of rows read the passes that it was trained on."""
    patterns = {"seed": int(arrays.pop("sample.seed"))}
    description |= {"gates": [], "method": "clips", "patterns": patterns}
    if "setup" in description:
        series = arrays.pop("examples")
        window = len(arrays["first.weights"])
        description |= {"method": "rows", "patterns": description["setup"], "window": window}
        arrays["examples.series"] = arrays["examples.targets"] = series
        arrays["examples.rows"] = np.arange(window, len(series))
        arrays |= {"rows.fed_back": np.ones((1, 1)), "rows.reads_test_passes": False}
        arrays |= {f"round{n}.shift": np.float32(0) for n in range(description["rounds"])}
        return
    count, gates = arrays["sample.volts"].shape
    sweeps = gates * _SWEEP_POINTS
    description["patterns"] |= {
        "encoding": description["encoding"],
        "sampling": "table" if "table.passes" in arrays else "every",
        "max_patterns": count + sweeps if count > 3 * sweeps else count,
        "bits": int(arrays.get("encoding.bits", 0)),
    }


def _model_from_2(description: Stored, arrays: Stored) -> None:
    """It kept no settings, and had two methods for rows."""
    readouts = [name for name in arrays if name.startswith("readout") and name.endswith("weights")]
    width = len(arrays[max(readouts)])
    description["settings"] = {
        "nodes": width,
        "readings": width,
        "readout": str(arrays.pop("examples.readout", "ridge")),
        "epochs": int(arrays.pop("examples.epochs", 1)),
    }
    arrays.pop("rows.tuned", None)
    arrays["rows.rounds"] = len(readouts)
    if "surface.values" in arrays:  # trained masks had a grid for their model of the sample
        from mesoq.reservoir.trained.surface import Surface  # slow to import

        grid = (arrays[f"surface.{name}"] for name in ("low_V", "high_V", "values", "noise"))
        arrays |= Surface.of_grid(*grid).arrays()
        _drop_idle_axis(arrays)


def _drop_idle_axis(arrays: Stored) -> bool:
    """In format 2, masks on one gate had a second axis. Says whether these did."""
    if "surface.values" not in arrays:
        return False
    if np.count_nonzero(arrays["surface.high_V"] > arrays["surface.low_V"]) > 1:
        return False
    del arrays["surface.values"]
    for name in ("masks.masks", "masks.centres"):
        arrays[name] = arrays[name][..., ::2]
    return True


def migrate_masks(folder: Path) -> None:
    """Bring up to date the trained masks that an earlier attempt has left in a run folder."""
    for path in folder.glob("masks/*.npz"):
        with stored_arrays(path) as arrays:
            has_changed = _drop_idle_axis(arrays)
        if has_changed:
            save_arrays(path, arrays)


def migrated_recordings(source: Path, labels: str, run_format: int) -> "Recordings":
    """The recordings under ``source``, as a run of this format found them."""
    from mesoq.reservoir.recordings import find_recordings  # slow to import
    from mesoq.reservoir.speech.labels import FSDD_TEST_TAKES, RecurringNames, with_test_takes

    try:
        found = find_recordings(source, labels)
    except RecurringNames:
        if run_format > 1:
            raise
        found = find_recordings(source, "folders")  # format 1 did not ask
    clips = found.clips
    if run_format < 3:  # it tested these takes of any corpus
        clips = with_test_takes(clips, FSDD_TEST_TAKES)
    if run_format == 1 and found.synthetic:  # its demo set had no numbered voices
        clips = [clip for clip in clips if "-v" not in str(clip.speaker)]
    return replace(found, clips=clips)


def migrated_parameters(result: Mapping[str, Any], declared: Collection[str]) -> Json:
    """The parameters with which a stored run goes on as it began. ``declared`` are known."""
    parameters = dict(result["parameters"])
    if result["format"] > 1:
        return parameters
    parameters["missing"] = "none"  # it took -999 for a value
    if parameters.get("model") == "conductor":
        parameters["recipe"] = "tuned"
    # It also stored options that a procedure ignored.
    return {name: value for name, value in parameters.items() if name in declared}


def migrated_view(data: "WindowedSeries", learn: str, run_format: int) -> "View":
    """Models of format 1 had no linear part, and took changes only for a series that drifts."""
    from mesoq.reservoir.temporal.windowed import drifts

    if run_format > 1:
        return data.view(learn)

    if learn == "auto" and not drifts(data.values[: data.split]):
        learn = "values"
    return data.view(learn)._replace(order=0)


def migrated_choice(choice: "PatternChoice", run_format: int) -> "PatternChoice":
    """Until format 3, a run's seed also drew the paths through its table."""
    return replace(choice, path_seed=None) if run_format < 3 else choice


def migrated_measure(measure: Callable[..., Floats], run_format: int) -> Callable[..., Floats]:
    """A run's ``measure``, which goes on where an older method for rows applied other patterns.

    Those readings stay in the run's file, and the round is measured again beside them.
    """

    def measure_anew(stage: str, volts: Floats, how: How = SCATTERED, **more: Any) -> Floats:
        try:
            return measure(stage, volts, how=how, **more)
        except InputError:
            if not stage.startswith("every use, round"):
                raise
        return measure(f"{stage}, anew", volts, how=how)

    return measure_anew if run_format < 3 else measure
