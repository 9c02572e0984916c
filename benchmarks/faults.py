"""A seeded campaign of faults, judged on what the virtual sample saw.

python -m benchmarks.faults                 10,000 faults, in episodes that run side by side
python -m benchmarks.faults --only 17,52    these episodes again, with their stories
"""

import argparse
import gc
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from importlib import import_module
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.fault_episodes import InAnotherProcess, InThisProcess, Verdict, clear_away
from benchmarks.fault_neighbours import AmongNeighbours
from mesoq.instruments import read_stages
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.faults import REPLY_FAULTS
from mesoq.instruments.cryostat.log import read_log
from mesoq.instruments.guard.lock import FOLDER_VARIABLE

MESOQ = [sys.executable, "-P", "-m", "mesoq"]
RUN = ["run", "digits", "--max-patterns=64", "--nodes=100", "--split=takes", "--out=run", "--yes"]
RACK = {"gates": 2, "time_constant": 3e-4, "slew": 4.0, "max_step": 0.005, "drift": 0.0}
SIGNALS = ["SIGKILL", "SIGINT", "SIGTERM", "SIGHUP"]


def heed_signals():
    """A background job ignores Ctrl-C, and its children would inherit that."""
    for name in ("SIGINT", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *ignored: None)


class Trial:
    """One run, carried to its end by `mesoq resume`, whatever happens to it."""

    def __init__(self, folder, seed, **rack):
        self.folder, self.random = folder, random.Random(seed)
        options = RACK | {"rack": ("qdac2", "gs200")[seed % 2], "seed": seed, "timeout": 0.3}
        self.cryostat = VirtualCryostat(folder / "sample.log", **options | rack)
        self.cryostat.write_station(folder / "station.yaml")
        self.struck, self.failures, self.lost_s = Counter(), [], 0.0
        self.read_at = []

    def carry_out(self, faults, signals):
        """``faults`` of the links and lock-ins strike before each signal, and after the last."""
        heed_signals()
        with self.cryostat:
            for life, name in enumerate([*signals, None]):
                command = ["resume", "run", "--yes"] if life else RUN
                with subprocess.Popen(
                    [*MESOQ, *command],
                    cwd=self.folder,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    text=True,
                ) as process:
                    self._torment(process, faults)
                    self._end(process, name)
            for server in self.cryostat.servers.values():
                self.struck.update(server.struck)
            clear_away(self.cryostat)
        self._judge()
        return self

    def _torment(self, process, faults):
        self._let_it_read(process, 45)  # a resumed run has checked the sample by then
        for _ in range(faults):
            kind = self.random.choice([*REPLY_FAULTS, "overload", "unlock"])
            if kind in REPLY_FAULTS:
                self.cryostat.inject(kind, self.random.choice(list(self.cryostat.servers)))
            elif process.poll() is None:
                self.cryostat.inject(kind)
                self.struck[kind] += 1
            self._let_it_read(process, self.random.randint(2, 6))

    def _let_it_read(self, process, readings):
        until, deadline = len(self.read_at) + readings, time.monotonic() + 300
        while len(self.read_at) < until and process.poll() is None:
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.002)
            self._note_readings()

    def _note_readings(self):
        self.read_at += [time.time()] * (self.cryostat.lockin.readings - len(self.read_at))

    def _end(self, process, name):
        if name and process.poll() is None:
            self._let_it_read(process, self.random.randint(1, 10))
            time.sleep(self.random.uniform(0, 0.01))
            process.send_signal(getattr(signal, name))
            self.struck[name] += 1
        self._note_readings()
        complaint = process.communicate(timeout=600)[1].strip()
        if process.returncode != {None: 0, "SIGKILL": -9}.get(name, 130):
            self.failures.append(f"status {process.returncode} after {name}: {complaint}")
        elif name == "SIGKILL":
            stages = read_stages(self.folder / "run" / "readings.db").values()
            stored = [when for stage in stages for when in stage.readings.time]
            # From the last reading that was stored to the last one that the lock-in gave.
            self.lost_s = max(self.lost_s, self.read_at[-1] - max(stored, default=self.read_at[0]))
        elif self.cryostat.sample.volts.any():
            self.failures.append(f"not parked after {name}: {self.cryostat.sample.volts}")

    def _judge(self):
        self.seen = read_log(self.folder / "sample.log")
        self.failures += self.cryostat.breaches_in(self.seen)
        # read_stages refuses a stage in which a pattern's index is missing or stands twice.
        self.stages = read_stages(self.folder / "run" / "readings.db")
        for name, stage in self.stages.items():
            error = np.abs(stage.conductance - self.cryostat.sample.wire.conductance(stage.volts))
            if not stage.complete or error.max() > 0.02:
                self.failures.append(f"{name}: {len(error)} readings, off by {error.max():.3f}")


def play(seed):
    """One episode. Of 8, one has a process and a watcher, and one has several samples and
    processes. Every 150th runs the commands."""
    folder = Path(tempfile.mkdtemp(prefix=f"mesoq-faults-{seed}-"))
    for logger in map(logging.getLogger, ("mesoq", "qcodes")):
        logger.propagate, logger.handlers = False, [logging.NullHandler()]
    if seed % 150 == 149:
        trial = Trial(folder, seed // 150).carry_out(5, random.Random(seed).sample(SIGNALS, 4))
        verdict = Verdict(seed, trial.struck, Counter(steps=len(trial.seen)), trial.failures)
        verdict.seen["runs of the commands"] = 1
    else:
        verdict = {3: AmongNeighbours, 7: InAnotherProcess}.get(seed % 8, InThisProcess)(
            folder, seed
        ).carry_out()
    if verdict.failures:
        (folder / "story.txt").write_text("\n".join(sorted(verdict.story)), encoding="utf-8")
        print(f"episode {seed}, kept in {folder}: {verdict.failures[0][-300:]}", flush=True)
    else:
        shutil.rmtree(folder)
    return verdict


def campaign(seeds, faults, lanes):
    """The verdicts of one episode after another, until so many faults have struck."""
    verdicts, running, struck = [], set(), 0
    with ProcessPoolExecutor(lanes) as pool:
        while True:
            while (
                struck < faults and len(running) < lanes and (seed := next(seeds, None)) is not None
            ):
                running.add(pool.submit(play, seed))
            if not running:
                return verdicts
            done, running = wait(running, return_when=FIRST_COMPLETED)
            verdicts += [future.result() for future in done]
            earlier, struck = struck, sum(verdict.struck.total() for verdict in verdicts)
            if earlier // 500 < struck // 500:
                print(f"{struck:,} faults in {len(verdicts):,} episodes so far", flush=True)


def report(verdicts):
    """Print what struck and what came of it. Returns whether all went well."""
    struck = sum((verdict.struck for verdict in verdicts), Counter())
    seen = sum((verdict.seen for verdict in verdicts), Counter())
    print(f"{struck.total():,} faults in {len(verdicts):,} episodes: {dict(struck.most_common())}")
    print(", ".join(f"{number:,} {name}" for name, number in seen.most_common()))
    for has_process, after in (
        (False, "an alarm"),
        (True, "an alarm among processes, or the loss of one"),
    ):
        delays = [s for v in verdicts if v.has_process == has_process for s in v.parking_began_s]
        if delays:
            median, most, slowest = np.percentile(delays, [50, 95, 100])
            print(
                f"After {after}, parking began within {median:.2f} s in half of {len(delays)} "
                f"cases, {most:.2f} s in 95% and {slowest:.2f} s in all"
            )
    if errors := [error for verdict in verdicts for error in verdict.flown_errors]:
        print(
            f"The worst value of a flown batch was off by {np.median(errors):.3f} e^2/h in the "
            f"median of {len(errors)}, and by {max(errors):.3f} at most"
        )
    failed = sorted(verdict.seed for verdict in verdicts if verdict.failures)
    print(f"FAILED: {failed}" if failed else "No breach, no late parking, no wrong reading")
    return not failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--lanes", type=int, default=8, help="episodes that run side by side")
    parser.add_argument("--only", type=lambda text: [int(seed) for seed in text.split(",")])
    asked = parser.parse_args()
    state = tempfile.TemporaryDirectory(prefix="mesoq-faults-", ignore_cleanup_errors=True)
    os.environ[FOLDER_VARIABLE] = state.name
    for rack in ("qdac2", "gs200", "dc"):  # loads the kernels and drivers once for all lanes
        with VirtualCryostat(rack=rack, magnet=True) as cryostat:
            for server in cryostat.servers.values():
                import_module(server.device.driver.rpartition(".")[0])
    gc.freeze()
    verdicts = campaign(iter(asked.only or count(asked.first_seed)), asked.faults, asked.lanes)
    for verdict in verdicts if asked.only else []:
        print(*sorted(verdict.story), sep="\n")
    sys.exit(not report(verdicts))
