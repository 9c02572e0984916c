"""A quick virtual cryostat, its station file, and what its sample saw."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.fault_episodes import clear_away
from benchmarks.faults import heed_signals
from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.log import read_log

ROOT = Path(__file__).parents[2]
# The timeout is long, so that a busy computer never looks like a lost reply.
QUICK = {"gates": 2, "time_constant": 1e-4, "slew": 20.0, "max_step": 0.02, "timeout": 30}
SHORT_S = 0.3  # the timeout for a test that has to wait one out


def edit(path, *changes):
    """Replace the first occurrence of each text, which must be there."""
    text = path.read_text(encoding="utf-8")
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new, 1)
    path.write_text(text, encoding="utf-8")
    return path


def patterns(count, gates=2, reach=0.05, seed=0):
    return np.random.default_rng(seed).uniform(-reach, reach, (count, gates))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Rig(VirtualCryostat):
    def __init__(self, folder, **options):
        folder.mkdir(exist_ok=True)
        self.folder, self.log = folder, folder / "sample.log"
        super().__init__(self.log, **QUICK | {"drift": 0.0} | options)
        self.station = self.write_station(folder / "virtual.yaml")
        self.dac = next(iter(self.servers.values()))

    def edit(self, *changes):
        edit(self.station, *changes)
        return self

    def give_up_soon_on(self, name, timeout=0.1):
        """Shorten the timeout of the one instrument that the test will silence."""
        line = f'{self.servers[name].address}\n    init: {{visalib: "@py", timeout: '
        return self.edit((f"{line}{self.options.timeout:g}", f"{line}{timeout:g}"))

    def open(self):
        """On a busy computer a sound instrument may miss a short timeout, so it is tried again."""
        for _ in range(5):
            try:
                return open_conductor(self.station)
            except InputError as error:
                is_faulty = any(server.silent or server.refuses for server in self.servers.values())
                if is_faulty or "VI_ERROR_TMO" not in str(error):
                    raise
        return open_conductor(self.station)

    def close(self):
        clear_away(self)
        super().close()

    def start(self, *arguments, **options):
        """Another Python process, in the rig's folder."""
        heed_signals()
        command = [sys.executable, "-P", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, **pipes, **options)

    def turn_knob(self, channel, volts):
        """What somebody else might do to a QDAC-II. Returns how much the sample had seen then."""
        self.dac.device.respond(f"SOUR{channel}:VOLT {volts}")
        return len(self.seen)

    @property
    def seen(self):
        return read_log(self.log)

    @property
    def writes(self):
        return [command for server in self.servers.values() for command in server.writes]

    def breaches(self, by_hand=()):
        """Broken limits, but for the log lines (counted from 1) that the test caused itself."""
        seen = self.seen
        excused = tuple(str(seen[line - 1]) for line in by_hand)
        found = self.breaches_in(seen)
        return [breach for breach in found if not breach.startswith(excused)]

    def assert_true(self, volts, conductance, within=0.02):
        expected = self.sample.true_conductance(volts)
        np.testing.assert_allclose(conductance, expected, rtol=0, atol=within)

    def assert_parked(self):
        assert self.seen, "nothing ever moved"
        assert self.sample.volts.tolist() == [0.0] * self.options.gates
        assert self.breaches() == []
