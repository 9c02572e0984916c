"""A seeded campaign of faults against the real commands, judged on what the virtual sample saw.

python -m benchmarks.faults [RUNS]    four runs and over 200 faults by default
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from mesoq.instruments import read_stages
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.faults import REPLY_FAULTS
from mesoq.instruments.cryostat.log import breaches, read_log

MESOQ = [sys.executable, "-P", "-m", "mesoq"]
RUN = ["run", "digits", "--max-patterns", "64", "--nodes", "100", "--out", "run", "--yes"]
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
            *_, stage = read_stages(self.folder / "run" / "readings.db").values()
            # From the last reading that was stored to the last one that the lock-in gave.
            self.lost_s = max(self.lost_s, self.read_at[-1] - stage.readings.time[-1])
        elif self.cryostat.sample.volts.any():
            self.failures.append(f"not parked after {name}: {self.cryostat.sample.volts}")

    def _judge(self):
        options, self.seen = self.cryostat.options, read_log(self.folder / "sample.log")
        self.failures += breaches(self.seen, (-1, 1), options.max_step, options.slew)
        # read_stages refuses a stage in which a pattern's index is missing or stands twice.
        self.stages = read_stages(self.folder / "run" / "readings.db")
        for name, stage in self.stages.items():
            error = np.abs(stage.conductance - self.cryostat.sample.wire.conductance(stage.volts))
            if not stage.complete or error.max() > 0.02:
                self.failures.append(f"{name}: {len(error)} readings, off by {error.max():.3f}")


if __name__ == "__main__":
    struck, failures, lost_s, steps = Counter(), [], 0.0, 0
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 4):
        with tempfile.TemporaryDirectory() as name:
            signals = random.Random(seed).sample([*SIGNALS, "SIGKILL"], 4)
            trial = Trial(Path(name), seed).carry_out(10, signals)
        print(
            f"run {seed}: {trial.struck.total()} faults, {len(trial.failures)} failures", flush=True
        )
        struck, failures = struck + trial.struck, failures + trial.failures
        lost_s, steps = max(lost_s, trial.lost_s), steps + len(trial.seen)
    print(f"{struck.total()} faults: {dict(struck.most_common())}")
    print(f"{steps:,} steps at the sample; kill -9 lost at most {lost_s:.2f} s of readings")
    print(*failures or ["no breach, no lost or wrong reading, always the declared state"], sep="\n")
    sys.exit(bool(failures))
