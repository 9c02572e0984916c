"""Episodes of the fault campaign in which several samples and processes share one source.

Each gate of a QDAC-II is a sample with a station file of its own. All are left live and watched.
Then something befalls the processes, the files or the links, and one sample leaks. It must park
within a second, and the others must stay.
"""

import ctypes
import multiprocessing
import os
import random
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from unittest import mock

import psutil
import qcodes

from benchmarks.fault_episodes import PATIENCE_S, Episode, wait_until
from benchmarks.fault_stations import leak_on, station_of_one_gate, variant
from mesoq.errors import MesoqError
from mesoq.instruments import open_conductor, rack_status, request_park
from mesoq.instruments.guard.board import find_boards
from mesoq.instruments.guard.lifecycle import Duty
from mesoq.instruments.guard.lock import digest, lasting_folder

LIVE_V = 0.1
KINDS = [
    *("neighbour_at_work", "handovers", "weaker_look", "weaker_park", "silent_opening"),
    *("suspended_opening", "outage", "clock_step", "broken_file", "watcher_killed"),
    *("neighbour_killed", "neighbour_suspended", "cleaning", "edited_in_a_notebook"),
    "neighbour_returns",
]
POSIX_KINDS = ["orphan", "pool", "watcher_terminated", "foreign_lock", "held_gil"]


class AmongNeighbours(Episode):
    """Each act is a method, which returns when the leak may begin, or parks the gates itself."""

    def __init__(self, folder, seed, acts=8, kinds=None):
        super().__init__(folder, seed)
        self.park_V = 0.0
        self.station.write_text(
            self.station.read_text("utf-8").replace("park_V: -0.03", "park_V: 0"), "utf-8"
        )
        self._gates = self.options.gate_names
        self._stations = {gate: station_of_one_gate(self.station, gate) for gate in self._gates}
        kinds = kinds or KINDS + (POSIX_KINDS if os.name == "posix" else [])
        # While the GIL is held nobody can answer for a source that takes one client.
        kinds = [kind for kind in kinds if kind != "held_gil" or not self.options.one_client]
        self._kinds = self.rng.sample(kinds, min(acts, len(kinds)))

    def draw_rack(self):
        return {
            "seed": self.rng.randrange(1000),
            "gates": self.rng.choice([2, 3]),
            "slew": 2.0,
            "max_step": 0.01,
            "time_constant": 0.003,
            "timeout": 2.0,
            "latency": self.rng.choice([0.0, 0.002]),
            "drift": 0.0,
            "on_exit": "watch",
            "one_client": self.rng.random() < 0.4,
        }

    def play(self):
        self.verdict.has_process = True
        for kind in self._kinds:
            self.lasting = []
            self._go_live()
            self._victim, self._neighbour = self.rng.sample(self._gates, 2)
            with ExitStack() as self._undo:
                self.strike(kind)
                if getattr(self, f"_{kind}")() != "parked":
                    self.pause(0.3)
                    self._leak()
            if self.verdict.failures:
                return

    def _go_live(self):
        leak_on(self.rack, None)
        self.rack.heal()
        self._await(lambda: all(board.watcher.is_taken for board in self._charges()))
        for gate, station in self._stations.items():
            with open_conductor(station, reuse=False) as conductor:
                conductor.ramp({gate: LIVE_V})
        self._await(lambda: all(b.watcher.word.duty is Duty.KEEPING for b in self._charges()))
        if len({board.watcher.pid for board in self._charges()}) != 1:
            self.fail("the samples of one source have several watchers")

    def _leak(self):
        self.strike("leak_on_one_sample")
        leak_on(self.rack, self._victim)
        self._require_parking([self._victim], "the leak")

    def _require_parking(self, gates, why, began=None):
        self.require_parking(f"{self.lasting[0][0]} and {why}", True, gates, began)
        live = [self._gates[number] for number in self.live_gates()]
        if spared := set(self._gates) - {*gates, *live}:
            self.fail(f"{spared} parked for another sample's sake, after {self.lasting}")
        return "parked"

    def _charges(self):
        boards = find_boards()[0]
        return [board for board in boards if board.is_live and self.dac.address in board.resources]

    def _await(self, condition):
        if not wait_until(condition):
            raise TimeoutError(f"waited in vain, after {self.lasting}")

    def _start(self, program, station=None, wait=True):
        """Run a program in a process of its own, until the act ends."""
        ready = multiprocessing.Event()
        station = station or self._stations[self._neighbour]
        process = multiprocessing.Process(target=_run, args=(program, station, ready))
        process.start()
        self._undo.callback(process.join)
        self._undo.callback(process.kill)
        if wait and not ready.wait(PATIENCE_S):
            raise TimeoutError(station.with_suffix(".log").read_text("utf-8"))
        return psutil.Process(process.pid)

    def _weaker_station(self):
        station = self._stations[self._victim]
        return variant(station, "weaker.yaml", lambda init: init.pop("interlocks"), divider=0.2)

    def _park_from_a_terminal(self, station):
        began = time.time()
        request_park(station)
        return self._require_parking([self._victim], "`mesoq park`", began)

    # The acts

    def _neighbour_at_work(self):
        self._start(measure)

    def _handovers(self):
        self._start(open_and_close)

    def _weaker_look(self):
        conductor = self._undo.enter_context(open_conductor(self._weaker_station(), reuse=False))
        conductor.problems()
        if self.rng.random() < 0.5:
            conductor.close()

    def _weaker_park(self):
        return self._park_from_a_terminal(self._weaker_station())

    def _silent_opening(self):
        lockin = self.rack.servers["lockin"]
        self._await(lambda: not lockin.clients)
        self.rack.inject("silent", "lockin")
        process = self._start(measure, wait=False)
        self.pause(0.3)
        return process

    def _suspended_opening(self):
        self._silent_opening().suspend()

    def _outage(self):
        for name in self.rack.servers:
            self.rack.inject("closed", name)
        self._await(lambda: all("NOT PARK" in str(board.events()) for board in self._charges()))
        self.pause(2.0)
        self.mend_links()
        # A question that was put during the outage gets no answer, and has its timeout to run.
        began = time.time() + self.options.timeout
        return self._require_parking(self._gates, "its end and a timeout", began)

    def _clock_step(self):
        self._start(measure)
        born, step = psutil.Process.create_time, self.rng.choice([-3.0, 3.0, 3600.0])
        stepped = mock.patch.object(psutil.Process, "create_time", lambda of: born(of) + step)
        with stepped:
            if not all(status.holder for status in rack_status(self._stations[self._victim])):
                self.fail("a step of the clock has hidden a keeper")
            return self._park_from_a_terminal(self._stations[self._victim])

    def _broken_file(self):
        station = self._stations[self._victim]
        self._start(measure, station)
        text = station.read_text("utf-8")
        self._undo.callback(station.write_text, text, "utf-8")
        station.unlink()
        if slip := self.rng.choice([None, ("swing_V", "swing_v"), ("  dac:", "  qdac:")]):
            station.write_text(text.replace(*slip), "utf-8")
        return self._park_from_a_terminal(station)

    def _watcher_killed(self):
        self._start(measure)
        psutil.Process(self._charges()[0].watcher.pid).kill()

    def _neighbour_killed(self):
        self._start(measure).kill()

    def _neighbour_suspended(self):
        self._start(measure, self._stations[self.rng.choice(self._gates)]).suspend()

    def _neighbour_returns(self):
        """It takes the gates back from its stand-in, in the middle of parking."""
        neighbour = self._start(measure)
        neighbour.suspend()
        victim = self._gates.index(self._victim)
        began = time.time()
        leak_on(self.rack, self._victim)
        self._await(lambda: self.rack.sample.volts[victim] < 0.99 * LIVE_V)
        neighbour.resume()
        return self._require_parking([self._victim], "the leak", began)

    def _cleaning(self):
        self._start(measure)
        with suppress(OSError):  # Windows removes no lock that is held
            (lasting_folder() / f"{digest(self.dac.address)}.lock").unlink()
        with suppress(MesoqError), open_conductor(self._stations[self._victim], reuse=False):
            self.fail("a second process has opened the rack")

    def _edited_in_a_notebook(self):
        station = variant(self._stations[self._victim], "notebook.yaml")
        loader = qcodes.Station(config_file=str(station), default=False)
        loader.load_instrument("conductor", update_snapshot=False).ramp({self._victim: 0.11})
        variant(station, station.name, operating_point_V=0.01)
        self._undo.enter_context(open_conductor(station))

    def _orphan(self):
        parent = self._start(leave_a_worker)
        for orphan in parent.children():
            self._undo.callback(orphan.kill)
        parent.kill()

    def _pool(self):
        self._start(use_pools)

    def _watcher_terminated(self):
        os.kill(self._charges()[0].watcher.pid, signal.SIGTERM)
        return self._require_parking(self._gates, "SIGTERM")

    def _foreign_lock(self):
        (left := lasting_folder() / f"{digest(self.dac.address)}.lock").touch()
        with suppress(PermissionError):  # only root can give it away
            os.chown(left, 12345, 12345)
        self._start(measure)

    def _held_gil(self):
        self._start(hold_the_gil, self._stations[self.rng.choice(self._gates)])


def _run(program, station, ready):
    sys.stdout = sys.stderr = station.with_suffix(".log").open("w", 1, "utf-8")
    program(station, ready.set)
    time.sleep(PATIENCE_S)


def measure(station, is_ready):
    conductor = open_conductor(station)
    with suppress(MesoqError):
        while True:
            conductor.measure([[LIVE_V + random.uniform(0, 0.01)]])
            is_ready()


def open_and_close(station, is_ready):
    while True:
        is_ready()
        with open_conductor(station):
            time.sleep(random.uniform(0, 0.1))
        time.sleep(random.uniform(0, 0.1))


def leave_a_worker(station, is_ready):
    with open_conductor(station), ProcessPoolExecutor(1) as pool:
        pool.submit(abs, 1).result()
        is_ready()
        time.sleep(PATIENCE_S)


def use_pools(station, is_ready):
    with open_conductor(station):
        for _ in range(3):
            with multiprocessing.Pool(2) as pool:
                pool.map(abs, [1, 2])
        is_ready()
        time.sleep(PATIENCE_S)


def hold_the_gil(station, is_ready):
    with open_conductor(station):
        is_ready()
        ctypes.PyDLL(None).sleep(PATIENCE_S)  # a call through PyDLL keeps it
