"""The record of one run: its ``result.json`` and its report, however the run ends."""

import threading
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from filelock import FileLock

from mesoq.errors import InputError
from mesoq.procedures.folder import (
    ALARMS,
    REPORT,
    RESULT,
    Result,
    is_going,
    read_result,
    write_json,
)
from mesoq.procedures.outcome import Figure, Outcome
from mesoq.procedures.report import replace_events, write_report

Event = Mapping[str, Any]  # its time, kind and message

_PATIENCE_S = 60  # for another process's write


def now() -> str:
    """The local time in ISO 8601."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


class RunRecord:
    """Keeps ``result.json`` up to date, from the run's thread and from the guard's listener.

    The watcher's process writes to it too, as soon as the run has let go of the rack.
    """

    WATCHERS_RECORDER = f"{__name__}:add_watchers_events"

    def __init__(self, folder: Path, result: Result) -> None:
        self.folder = folder
        self.result = dict(result)
        self._earlier = len(result["events"])
        self._began = datetime.now().timestamp()
        self._lock = threading.RLock()
        self._file_lock = FileLock(
            folder / ".record.lock", _PATIENCE_S, mode=0o666, thread_local=False
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and processes from changing the result or the report."""
        with self._lock, self._file_lock:
            yield

    def write(self, **changes: Any) -> None:
        """Store the result with these keys changed."""
        with self.locked():
            with suppress(InputError):  # the watcher may have added events meanwhile
                self.add_events(read_result(self.folder)["events"])
            self.result |= changes
            write_json(self.folder / RESULT, self.result)

    def add_events(self, events: Sequence[Event]) -> None:
        """Add those that are new, for the next write."""
        with self._lock:
            known = self.result["events"]
            new = [event for event in events if event not in known]
            self.result["events"] = sorted(known + new, key=itemgetter("time"))

    def hear(self, event: Any) -> None:
        """Store one of the conductor's events as it happens, so that a crash keeps it."""
        self.add_events([event.as_json()])
        with suppress(OSError):  # the run's own next write reports a full disk
            self.write()

    def note_start(self, conditions: dict[str, Any]) -> None:
        """Keep the conditions at the start, unless an earlier attempt has."""
        conditions.pop("interlocks", None)
        with self._lock:
            self.result.setdefault("conditions", {}).setdefault("start", conditions)

    def note_end(self, conditions: dict[str, Any]) -> None:
        """Keep the conditions at the end, and add this attempt's values of the interlocks."""
        with self._lock:
            kept = self.result["conditions"]
            histories = kept.setdefault("interlocks", {})
            for name, history in conditions.pop("interlocks", {}).items():
                before = bisect_left(history["time"], self._began)  # a lent conductor has more
                for key in ("time", "value"):
                    history[key][:before] = histories.get(name, {}).get(key, [])
                histories[name] = history
            kept["end"] = conditions

    def alarms(self) -> list[str]:
        """A line for each trip, or failure to park, since this attempt began."""
        events = self.result["events"][self._earlier :]
        return [f"ALARM: {event['message']}" for event in events if event["kind"] in ALARMS]

    def changed_settings(self) -> list[str]:
        """A line for each switch of a meter that stands otherwise at the end than at the start."""
        kept = self.result.get("conditions", {})
        start, end = (kept.get(moment, {}).get("meters", {}) for moment in ("start", "end"))
        return [
            f"The {key} of {meter} changed during the run, from {before} to {end[meter][key]}."
            for meter in start.keys() & end.keys()
            for key, before in start[meter].items()
            if isinstance(before, str) and end[meter].get(key, before) != before
        ]

    def finish(self, outcome: Outcome) -> None:
        """Write the report, and only then call the run finished."""
        found = _findings(outcome)
        self.write()
        reported = self.result | found
        write_report(self.folder, reported, outcome)
        with self.locked():
            self.write(**found)
            if self.result["events"] != reported["events"]:
                replace_events(self.folder, self.result["events"])

    def finish_part(self, outcome: Outcome, drawn: Sequence[Figure]) -> None:
        """Call a part finished, with what the whole run's report needs of it."""
        (self.folder / REPORT).unlink(missing_ok=True)  # that of an attempt which stopped
        figures = [{"name": f.name, "caption": f.caption, "inches": f.inches} for f in drawn]
        self.write(**_findings(outcome), figures=figures)

    def stop(self, status: str, cause: str) -> None:
        """Mark the run as aborted or failed, and report what it had measured."""
        with self.locked():
            self.write(status=status, error=cause)
            write_report(self.folder, self.result, Outcome([], {}))


def _findings(outcome: Outcome) -> dict[str, Any]:
    """The keys that a finished run adds to its result."""
    found = {"status": "finished", "finished": now()}
    found |= {key: getattr(outcome, key) for key in ("summary", "metrics", "controls", "details")}
    return found | {key: value for key in ("chosen", "engine") if (value := getattr(outcome, key))}


def add_watchers_events(folder: Path, events: Sequence[Event]) -> None:
    """Add what the watcher saw and did after the run's own process had let go of the rack."""
    record = RunRecord(folder, read_result(folder))
    with record.locked():
        record.result = read_result(folder)  # the run may have finished meanwhile
        record.add_events(events)
        if record.result["status"] != "running":
            record.write()
            replace_events(folder, record.result["events"])
        elif is_going(folder):
            record.write()  # the run puts them into its report
        else:
            record.stop("failed", "its process was killed")
