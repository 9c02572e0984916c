"""The folder that ``mesoq export`` writes."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jinja2 import UndefinedError

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.instruments.storage.sharing import copy_without_station
from mesoq.procedures import folder as layout
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.export.data_sets import write_data_set, write_readings
from mesoq.procedures.export.items import ItemLog
from mesoq.procedures.export.public import public_result
from mesoq.procedures.export.replay import differing_scores, replayed
from mesoq.procedures.export.texts import write_text
from mesoq.procedures.migrations import migrated_parameters
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.scores import flag_of

_OF_A_RECORDING = ("waveform", "cochleagram")  # figures that give away one of the user's clips
_REPLAYING_STATION = """\
instruments:
  conductor:
    type: mesoq.instruments.RecordedConductor
    init:
      run: .
"""


def export_run(folder: Path, out: Path, monitor: Monitor | None = None) -> None:
    """Write a finished run's methods, figures and data to ``out``, whole or not at all."""
    result = _finished(folder)
    layout.check_unused(out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            draft = Path(scratch, "export").resolve()
            _write_draft(folder, result, draft, monitor or Monitor())
            if out.exists():
                out.rmdir()
            draft.rename(out)
    except InputError as error:
        raise InputError(str(error).replace(str(draft), str(folder))) from None
    except OSError as error:
        raise InputError(f"cannot export {folder} to {out}: {error}") from None
    except (*layout.DAMAGE, UndefinedError) as error:
        # An export quotes nearly all of a result, and so far more than `read_result` checks.
        raise InputError(f"the run in {folder} is damaged: {error!r}") from error


def _write_draft(folder: Path, result: layout.Result, draft: Path, monitor: Monitor) -> None:
    details = result["details"]
    parts = details.get("parts") or details.get("over", {}).get("runs") or ["."]
    for part in parts:
        if Path(part).name != part.strip("."):
            raise InputError(f"the run in {folder} is damaged: it names a part {part!r}")
    runs = [_finished(folder / part) for part in parts]
    seeds = len(details.get("per_seed", [result]))
    places = [runs[start : start + seeds] for start in range(0, len(runs), seeds)]
    for _, words in differing_scores(result, places):
        raise InputError(f"the run in {folder} is damaged: its parts give {words}")
    whole = _publish(folder, result, draft)  # a single run is also its own part
    for part, run in zip(parts, runs, strict=True):
        _export_part(folder / part, run, draft / part, monitor, ItemLog(len(parts)))
    first = public_result(runs[0])
    kind = procedure_class(first["procedure"])
    idle = kind(**migrated_parameters(first, kind.declared())).idle_options()
    write_text(draft / "methods.md", whole=whole, run=first, idle=idle)
    files = {path.name for path in (draft / parts[0]).iterdir()}
    command = _replaying_command(first)
    write_text(draft / "README.md", run=first, parts=parts, files=files, command=command)


def _finished(folder: Path) -> dict[str, Any]:
    result = layout.read_result(folder)
    if result["status"] != "finished":
        raise InputError(f"the run in {folder} is unfinished; first: mesoq resume {folder}")
    return result


def _export_part(
    folder: Path, result: layout.Result, out: Path, monitor: Monitor, log: ItemLog
) -> None:
    """One ordinary run: its result, its figures and its readings."""
    public = _publish(folder, result, out)
    if not result["backend"]:
        return
    stages = instruments.read_stages(folder / layout.READINGS)
    write_readings(out / "readings.nc", stages, public)
    copy_without_station(folder / layout.READINGS, out / layout.READINGS, public["backend"])
    if "resampled" not in result["details"]:
        return
    if result["format"] < layout.FORMAT:
        monitor.say(f"{folder} is from an earlier mesoq, which learnt differently: no replay.")
        return
    (out / layout.STATION_COPY).write_text(_REPLAYING_STATION, encoding="utf-8")
    monitor.say(f"Replaying {folder} from the exported readings.")
    if items := replayed(folder, result, out / layout.STATION_COPY, monitor, log):
        write_data_set(out / "items.nc", items, public)


def _publish(folder: Path, result: layout.Result, out: Path) -> layout.Result:
    """Write a run's figures and the public part of its result, which is returned."""
    public = public_result(result)
    out.mkdir(exist_ok=True)
    layout.write_json(out / layout.RESULT, public)
    for drawing in folder.glob("*.pdf"):
        if drawing.stem not in _OF_A_RECORDING:
            (out / "figures").mkdir(exist_ok=True)
            for suffix in (".pdf", ".png", ".csv"):
                shutil.copy(drawing.with_suffix(suffix), out / "figures")
    return public


def _replaying_command(result: layout.Result) -> str:
    words = ["mesoq", "run", result["procedure"], "--station", layout.STATION_COPY]
    for name, parameter in procedure_class(result["procedure"]).declared().items():
        value = result["parameters"].get(name, parameter.default)
        if value == parameter.default:
            continue
        if isinstance(value, bool):
            words.append(flag_of(name if value else f"no_{name}"))
        else:
            words += [flag_of(name), " ".join(str(value).splitlines())]
    return shlex.join(words)
