"""One episode of the fault campaign: a seeded rack, some work on it, faults, and a verdict.

The seed fixes the rack, the work and the faults. Where in the work each fault falls depends on
the computer, since the instruments run in real time. The verdict rests on the sample's log.
"""

import logging
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import psutil
from qcodes.instrument import Instrument

from benchmarks.judge import wrongs
from mesoq import instruments
from mesoq.batches import SCATTERED, InOrder, Tabulated
from mesoq.errors import Aborted, InputError, MesoqError
from mesoq.instruments import HardwareConductor, Journal, open_conductor
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.faults import REPLY_FAULTS, WRITE_FAULTS
from mesoq.instruments.cryostat.log import breaches, read_log
from mesoq.instruments.cryostat.station import axis_limits, differences
from mesoq.instruments.guard.board import find_boards

SPAN = (-0.0876546, 0.1234567)  # no source can give either end exactly
PATIENCE_S = 120  # for what takes a second or two on a computer that is not busy

SPOILING = ("overload", "unlock", "missed_trigger", "extra_trigger")
OF_THE_RACK = (
    *("silent", "silent", "closed", "closed", "stuck", "restart", "warm", "jump", "armed", "numb"),
    *("phase", "own_reference", "ratio", "dc_level", "notch"),
    *("unplugged", "quench", "persistent") * 3,
)
OF_THE_PROGRAM = ("abort", "stalled_screen", "open_cursor", "driver_error")
OF_THE_PROCESS = ("SIGKILL", "SIGKILL", "SIGKILL", "SIGSTOP", "SIGUSR1", "SIGTERM", "walk_away")


@dataclass
class Verdict:
    """What struck in one episode, and what went wrong."""

    seed: int
    struck: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)  # pairs of faults, steps, ways of working
    failures: list = field(default_factory=list)
    story: list = field(default_factory=list)
    parking_began_s: list = field(default_factory=list)  # after an alarm or a kill, on sound links
    has_process: bool = False
    flown_errors: list = field(default_factory=list)  # the largest of each flown batch, in e^2/h


def draw_rack(rng):
    """The options of a cryostat."""
    rack = rng.choices(["qdac2", "gs200", "dc"], [7, 2, 1])[0]
    options = {
        "rack": rack,
        "seed": rng.randrange(1000),
        "gates": rng.choice([2, 2, 3]),
        "slew": rng.choice([1.0, 2.0]),
        "max_step": rng.choice([0.01, 0.02]),
        "time_constant": 0.003,
        "timeout": 0.2,
        "write_delay": rng.choices([0.3, 0.6, 1.5, 5.0], [4, 4, 2, 0.5])[0],
        "latency": rng.choice([0.0, 0.0, 0.002]),
        "divider": rng.choice([1.0, 1.0, 0.1]),
        "drift": 0.0,
        "on_exit": rng.choice(["park", "park", "watch", "hold"]),
        "magnet": rng.random() < 0.3,
        "bias": rack != "dc" and rng.random() < 0.1,
    }
    if rng.random() < 0.35:
        options["max_difference"] = 0.07
    if options["magnet"]:
        options["kilogauss"] = rng.random() < 0.3
    if rack == "qdac2":
        options["trigger_cable"] = rng.random() < 0.45
        options["terminals"] = rng.choice([2, 4])
        options["lockin"] = rng.choice(["sr860", "sr860", "sr830"])
    if rack != "gs200":
        options["sensor_offset"] = 1e-10
        if rng.random() < 0.15:
            options["source_slew"] = rng.choice([0.5, 5.0]) / options["divider"]
    return options


def draw_job(rng, conductor):
    """One piece of work, as its name and the patterns and manner of a batch, or targets to ramp."""
    gates = conductor.limits.names
    name = rng.choice(["ramp", "step", "step", "fly", "fly", *["axis"] * 2 * bool(conductor.axes)])
    if name == "axis":
        axis = rng.choice(list(conductor.axes))
        return axis, {axis: rng.uniform(-1, 1) * {"field": 0.1, "bias": 1e-4}[axis]}, None
    if name == "fly" and rng.random() < 0.3:
        steps = np.linspace(0.0, 0.066, 12)
        volts = np.full((144, len(gates)), 0.05)
        volts[:, -2:] = [(one, other) for one in steps for other in steps]
        return name, np.tile(volts, (2, 1)), Tabulated(2)
    if name == "fly":  # a sweep to the end of the range
        volts = np.full((21, len(gates)), 0.08)
        volts[:, -1] = np.linspace(0.02, SPAN[1], 21)
        return name, volts, InOrder(gates[-1:], fly=True)
    # The last two gates go to the limit between them, and all go to the ends of their range.
    centres = [rng.choice([*SPAN, rng.uniform(*SPAN)]) for _ in range(1 if name == "ramp" else 4)]
    shifts = [[rng.choice([-0.035, 0.035, 0.01]) for _ in gates] for _ in centres]
    volts = np.clip(np.array(centres)[:, None] + shifts, *SPAN)
    if name == "ramp":
        return name, dict(zip(gates, volts[0].tolist(), strict=True)), None
    return name, volts, rng.choice([InOrder(), SCATTERED])


def go_live(conductor):
    """Bring every gate away from where it parks."""
    conductor.ramp(dict.fromkeys(conductor.limits.names, 0.06))


def wait_until(condition, seconds=PATIENCE_S):
    """Whether the condition came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def has_a_ready_watcher(board):
    """Whether its watcher has finished importing, and so gives signs of life."""
    beat = board.watcher.beat
    time.sleep(0.1)
    return beat and board.watcher.is_taken and board.watcher.beat > beat


def clear_away(rack):
    """End the charges and the watchers of a virtual rack that is about to close."""
    addresses = [server.address for server in rack.servers.values()]
    for board in find_boards()[0]:
        if board.about["resources"][0] in addresses:
            board.requests.dismiss()
            with suppress(psutil.Error):
                if board.watcher.is_taken:
                    psutil.Process(board.watcher.pid).kill()


class Episode:
    """The rack, the faults that it can suffer, and the judge. A subclass is the rack's user."""

    parking_patience_s = PATIENCE_S
    parking_within_s = 1.0  # from an alarm to the first step, wherever the source answers

    def __init__(self, folder, seed):
        self.folder, self.rng, self.verdict = folder, random.Random(seed), Verdict(seed)
        options = self.draw_rack()
        self.rack = VirtualCryostat(folder / "sample.log", **options)
        self.options, self.dac = self.rack.options, next(iter(self.rack.servers.values()))
        self.park_V = self.rng.choice([0.0, 0.0, -0.03])
        # GS200s have no current sensors, so on that rack the thermometer is what parks.
        self.alarm = "warm" if self.options.rack == "gs200" else "leak"
        self.station = self.rack.write_station(folder / "station.yaml")
        text = self.station.read_text(encoding="utf-8")
        gate = f"range_V: [{SPAN[0]}, {SPAN[1]}]\n          park_V: {self.park_V}"
        text = text.replace("range_V: [-1, 1]", gate).replace("swing_V: 0.4", "swing_V: 0.08")
        if self.alarm == "warm":
            text = text.replace("action: hold", "action: park")
        self.station.write_text(text, encoding="utf-8")
        self.lasting = []  # (kind, instrument)
        self._passing = []
        self.field_asked_at = []
        self.note(f"{options}, park_V {self.park_V}")

    def carry_out(self):
        """Play the episode, and judge it."""
        with self.rack:
            try:
                self.play()
            except Exception:
                self.fail(f"the episode broke: {traceback.format_exc()}")
            self._judge_the_log()
            clear_away(self.rack)
        return self.verdict

    def draw_rack(self):
        return draw_rack(self.rng)

    def play(self):
        raise NotImplementedError

    def note(self, text):
        self.verdict.story.append(f"{time.time():.3f} {text}")

    def fail(self, text):
        self.note(f"FAILURE: {text}")
        self.verdict.failures.append(text)

    def pause(self, longest=0.15):
        time.sleep(self.rng.uniform(0, longest))

    def suffer_passing_faults(self, rounds):
        """Faults of one reply, write, reading or trigger; half of the time two at once.

        Each waits for its chance, and is counted only if it has struck.
        """
        for _ in range(rounds):
            self.pause(0.1)
            together = self.inject_passing(self.rng.choice([1, 2]))
            quick = [done for (kind, _), done in together.items() if kind not in SPOILING]
            wait_until(lambda quick=quick: all(done() for done in quick), 1.0)

    def inject_passing(self, count):
        """Returns, for each fault, a function that says whether it has struck."""
        drawn = dict.fromkeys(self._draw_passing() for _ in range(count))
        waiting = {f for earlier in self._passing for f, done in earlier.items() if not done()}
        self._passing.append({f: self._arm(*f) for f in drawn if f not in waiting})
        return self._passing[-1]

    def count_passing_faults(self):
        """Count those that have struck, and withdraw the others."""
        with self.rack.sample.clock:
            for together in self._passing:
                struck = [kind for (kind, _), done in together.items() if done()]
                self.verdict.struck.update(struck)
                self.verdict.seen["pairs"] += len(struck) == 2
            self._passing = []
            for server in self.rack.servers.values():
                server.faults.clear()
                server.write_faults.clear()
                server.device.spoil_next = 0
            if self.options.trigger_cable:
                self.dac.device.cable.faults.clear()

    def draw_lasting(self, kinds):
        """A kind and an instrument that this rack has."""
        while True:
            kind = self.rng.choice(kinds)
            if kind not in OF_THE_RACK:
                return kind, None
            if kind != self.alarm and (targets := self.rack.targets(kind)):
                return kind, self.rng.choice(targets)

    def strike(self, kind, instrument=None):
        """Begin a fault that lasts, and count it."""
        self.note(f"{kind} {instrument or ''}")
        self.lasting.append((kind, instrument))
        self.verdict.struck[kind] += 1
        self.verdict.seen["pairs"] += len(self.lasting) == 2
        if kind in OF_THE_RACK or kind == self.alarm:
            self.rack.inject(kind, instrument)

    def is_cut_off(self):
        """Whether a fault keeps the guard from a source, or from the interlock that parks."""
        needed = ("dac", "fridge") if self.alarm == "warm" else ("dac",)
        return any(
            kind == "driver_error"
            or (kind in ("silent", "closed", "stuck") and instrument.startswith(needed))
            for kind, instrument in self.lasting
        )

    def mend_links(self):
        self.note("the links are mended")
        self.count_passing_faults()
        for server in self.rack.servers.values():
            server.heal()
            server.device.stuck = False

    def live_gates(self):
        """A GS200 whose output is off gives 0 V, and must be left alone."""
        devices = [server.device for server in self.rack.servers.values()]
        off = [device.line for device in devices if not getattr(device, "on", True)]
        with self.rack.sample.clock:
            volts = [*self.rack.sample.volts.tolist(), self.rack.sample.bias * 1000]
        parks = [self.park_V] * self.options.gates + [0.0]
        return [n for n, v in enumerate(volts) if abs(v - parks[n]) > 2e-5 and n not in off]

    def require_parking(self, why, timed, gates=None, began=None):
        """Wait until the gates are parked. If ``timed``, that must have begun within a second."""
        began, names = began or time.time(), self.options.gate_names

        def is_parked():
            live = self.live_gates()
            return (
                not [n for n in live if n < len(names) and names[n] in gates] if gates else not live
            )

        if not wait_until(is_parked, self.parking_patience_s):
            self.fail(f"still live long after {why}: {self.rack.sample.volts}")
        elif timed:
            changes = read_log(self.folder / "sample.log")
            starts = [self._last_ramp_began(changes, gate, began) for gate in gates or names]
            if starts := [start - began for start in starts if start]:
                # Of gates that are tied together, one may have to wait for another.
                seconds = min(starts) if self.options.max_difference else max(starts)
                self.verdict.parking_began_s.append(seconds)
                if seconds > self.parking_within_s:
                    self.fail(f"parking began {seconds:.2f} s after {why}")

    def _last_ramp_began(self, changes, gate, since):
        """When a gate took the first step of its last way to park, if that was after ``since``."""
        steps = [change for change in changes if change.gate == gate]
        away = [abs(change.volts - self.park_V) for change in steps]
        while len(away) > 2 and away[-3] > away[-2] and steps[len(away) - 2].time > since:
            away.pop()
        return steps[len(away) - 1].time if steps and steps[len(away) - 1].time > since else None

    def is_undisturbed(self):
        """Whether the sources' links have been sound for the last moments."""
        sources = [s for name, s in self.rack.servers.items() if name.startswith("dac")]
        troubled = any(s.held_writes or s.faults or s.write_faults for s in sources)
        return not (troubled or self.is_cut_off())

    def _draw_passing(self):
        while True:
            kind = self.rng.choice([*REPLY_FAULTS, *WRITE_FAULTS * 2, *SPOILING])
            targets = self.rack.targets(kind)
            if kind in WRITE_FAULTS:
                targets = [name for name in targets if name != "fridge"]
            if targets:
                return kind, self.rng.choice(targets + [n for n in targets if "dac" in n] * 2)

    def _arm(self, kind, name):
        server = self.rack.servers[name]
        count = server.struck.count(kind)
        self.note(f"{kind} {name}")
        self.rack.inject(kind, name)
        if kind.endswith("_trigger"):
            return lambda: kind not in server.device.cable.faults
        if kind in SPOILING:
            bits = server.device.spoil_next
            return lambda: not server.device.spoil_next & bits
        return lambda: server.struck.count(kind) > count

    def _without_races(self, changes):
        """A magnet may fail between the guard's look at it and the command that starts its ramp."""
        failed_at = 0.0
        for change in changes:
            if change.gate in ("quench", "persistent"):
                failed_at = change.time * change.volts
            asked_at = max((at for at in self.field_asked_at if at < change.time), default=np.inf)
            if not (change.gate == "field_target" and asked_at < failed_at):
                yield change

    def _judge_the_log(self):
        options, servers = self.options, self.rack.servers.values()
        self.mend_links()  # whatever was held up lands now
        wait_until(lambda: not any(server.held_writes for server in servers))
        if options.rack != "gs200":
            wait_until(lambda: not self.dac.device.is_moving)
            self.verdict.seen["lists"] += self.dac.device.lists_played
        time.sleep(0.02)
        changes = read_log(self.folder / "sample.log")
        self.verdict.seen["steps"] += len(changes)
        changes = list(self._without_races(changes))
        limits = SPAN, options.max_step, options.slew, axis_limits(options), differences(options)
        for breach in breaches(changes, *limits)[:5]:
            self.fail(breach)
        for name, server in self.rack.servers.items():
            if not getattr(server.device, "on", True) and server.device.level:
                self.fail(f"{name} was set to {server.device.level} V with its output off")


class InThisProcess(Episode):
    """A program that works on a thread of this process, with no watcher behind it.

    The episode has several acts on one open conductor. Between them the faults are mended.
    """

    def __init__(self, folder, seed, acts=6):
        super().__init__(folder, seed)
        self._acts = acts

    def play(self):
        with mock.patch.object(HardwareConductor, "has_watcher", False):
            try:
                self.conductor = open_conductor(self.station, reuse=False)
            except InputError as error:  # a busy computer may miss the short timeout
                if "VI_ERROR_TMO" not in str(error):
                    raise
                self.verdict.seen["racks that did not open in time"] += 1
                return
            events = self.conductor.events
            self.conductor.should_stop = self._should_stop
            self._count_traces()
            self._job_rng = random.Random(self.verdict.seed)
            try:
                for act in range(self._acts):
                    self._act(act, is_last=act == self._acts - 1)
                    if self.verdict.failures:
                        break
            finally:
                self._finish(self._close, "closing")
                self.verdict.story += [f"{e.time:.3f} {e.kind}: {e.message}" for e in events]

    def _count_traces(self):
        begin_trace = self.conductor.begin_trace

        def counted():
            self.verdict.seen["traces flown from the computer"] += not self.options.trigger_cable
            begin_trace()

        self.conductor.begin_trace = counted

    def _act(self, act, is_last):
        self.count_passing_faults()
        self.rack.heal()
        self.note(f"ACT {act}")
        self.lasting, self._over, self._unstalled = [], threading.Event(), threading.Event()
        self._aborts = self._stalls = self._driver_fails = False
        self._persists = True  # like a user who tries again after each error
        kind, instrument = self.draw_lasting(
            [*OF_THE_RACK, *OF_THE_PROGRAM * 2, *["close_all"] * 8 * is_last]
        )
        self._database = self.folder / f"readings-{act}.db" if kind == "open_cursor" else None
        self._is_working, self._job_has_ended = threading.Event(), threading.Event()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()
        with ExitStack() as self._undo:
            self._torment(kind, instrument)
            self._unstalled.set()
            self._over.set()
            self._finish(self._worker.join, "the work")

    def _finish(self, work, what):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(PATIENCE_S)
        if thread.is_alive():
            frames = sys._current_frames().values()
            self.note("\n".join("".join(traceback.format_stack(frame)) for frame in frames))
            self.fail(f"{what} hangs")

    def _torment(self, kind, instrument):
        if not self._is_working.wait(PATIENCE_S):
            self.fail("the work cannot go on, although every fault is mended")
            return
        self.pause(0.3)
        self.suffer_passing_faults(self.rng.randint(0, 7))
        self._persists = self.rng.random() < 0.4
        if self.rng.random() < 0.9:
            self.pause(0.3)
            self._strike_final(kind, instrument)
        if self.rng.random() < 0.35 and ("stalled_screen", None) not in self.lasting:
            self._job_has_ended.clear()  # so that the batch's readings are judged too
            wait_until(lambda: self._job_has_ended.is_set() or not self._worker.is_alive(), 8.0)
        else:
            self.pause(0.5)
        if self.rng.random() < 0.7 and ("close_all", None) not in self.lasting:
            if self.rng.random() < 0.4:
                self.inject_passing(2)
            self.strike(self.alarm)
            timed = self.is_undisturbed()
            if self.is_cut_off():
                self.pause(3.0)
                self._mend()
            self.require_parking(self.alarm, timed)

    def _mend(self):
        self.mend_links()
        self._driver_fails = False

    def _strike_final(self, kind, instrument):
        self.strike(kind, instrument)
        if kind == "abort":
            self._aborts, self._persists = True, False
        elif kind == "stalled_screen":  # as after Ctrl-S: whoever prints or reports waits
            self._stalls, screen = True, logging.Handler()
            screen.emit = lambda record: self._unstalled.wait()
            logging.getLogger("mesoq").addHandler(screen)
            self._undo.callback(logging.getLogger("mesoq").removeHandler, screen)
            self.conductor.listeners.append(screen.emit)
            self._undo.callback(self.conductor.listeners.remove, screen.emit)
        elif kind == "open_cursor":
            reader = self._undo.enter_context(closing(sqlite3.connect(self._database)))
            reader.execute("begin")
            reader.execute("select * from sqlite_master").fetchone()
        elif kind == "close_all":
            self._over.set()
            Instrument.close_all()
        elif kind == "driver_error":
            self._driver_fails, read_gate = True, self.conductor.read_gate

            def failing(gate):
                if gate == 0 and self._driver_fails:
                    raise TimeoutError("the driver's own")
                return read_gate(gate)

            self._undo.enter_context(mock.patch.object(self.conductor, "read_gate", failing))

    def _should_stop(self):
        if self._stalls:
            self._unstalled.wait()
        return self._aborts or self._over.is_set()

    def _work(self):
        with ExitStack() as stack:
            journal = None
            if self._database:
                journal = stack.enter_context(closing(Journal(self._database, self.conductor, 0)))
            while not self._over.is_set():
                try:
                    if not self._is_working.is_set() or not self.live_gates():
                        go_live(self.conductor)
                        self._is_working.set()
                    self._do(journal, *draw_job(self._job_rng, self.conductor))
                except MesoqError as error:
                    self.note(f"the work stops: {error}")
                    if not self._persists:
                        return
                    self._over.wait(0.2)
                except Exception:
                    if ("close_all", None) not in self.lasting:  # QCoDeS strips what it closes
                        self.fail(f"a stray exception: {traceback.format_exc()}")
                    return
                finally:
                    self._job_has_ended.set()

    def _do(self, journal, name, what, how):
        self.note(f"job {name} {type(how).__name__}")
        self.verdict.seen[f"{name} jobs"] += 1
        if how is None:
            self.field_asked_at += [time.time()] * (name == "field")
            self.conductor.ramp(what)
            return
        sample = self.rack.sample
        earlier_jumps = len(sample.jumps)
        if journal:
            values = journal.measure(f"batch {len(self.verdict.story)}", what, how=how)
        else:
            values = self.conductor.measure(what, how=how)
        with sample.clock:
            jumps = [volts for _, volts in sample.jumps[earlier_jumps:]]
            states = [sample.true_conductance(what - sum(jumps[n:])) for n in range(len(jumps) + 1)]
        self.verdict.seen["readings"] += len(values)
        self.verdict.seen[f"{name} jobs finished"] += 1
        if name == "fly" and not jumps:
            self.verdict.flown_errors.append(abs(values - states[0]).max())
        # Far from the mains, notches are allowed. They cost 0.05% of X, which two terminals on
        # this sample turn into 0.17 e^2/h.
        slack = 0.17 if any(kind == "notch" for kind, _ in self.lasting) else 0.0
        # A sweep only marks a jump, and a short batch has no checks that could find one.
        one_state = not isinstance(how, InOrder) and len(what) > 16
        for wrong in wrongs(values, states, self.options.noise, slack=slack, one_state=one_state):
            self.fail(f"a wrong reading passed in {name}: {wrong}")

    def _close(self):
        with suppress(MesoqError):
            self.conductor.close()
        kinds = [event.kind for event in self.conductor.events]
        is_told = {"could_not_park", "held", "unwatched"} & set(kinds)
        if self.options.on_exit == "park" and self.live_gates() and not is_told:
            self.fail(f"closed with live gates, and without a word: {self.rack.sample.volts}")


class InAnotherProcess(Episode):
    """A program in a process of its own, with a real watcher, which is killed or suspended."""

    def play(self):
        self.verdict.has_process = True
        kinds = [k for k in OF_THE_PROCESS if k in ("SIGKILL", "walk_away") or os.name == "posix"]
        kind = self.rng.choice(kinds)
        owner = multiprocessing.Process(
            target=work_until_told, args=(self.station, self.verdict.seed)
        )
        owner.start()
        try:
            wait_until(lambda: self.rack.sample.volts.any() or not owner.is_alive())
            if owner.is_alive():
                self._torment(owner, kind)
            elif "VI_ERROR_TMO" in (output := (self.folder / "owner.log").read_text("utf-8")):
                self.verdict.seen["racks that did not open in time"] += 1
            else:
                self.fail(f"the program ended by itself: {output}")
        finally:
            owner.kill()
            owner.join()
            self.mend_links()
            with suppress(MesoqError):
                instruments.release_watcher(self.station)
            if not wait_until(lambda: not self._any_board(lambda board: board.watcher.is_taken)):
                self.fail("a watcher is left running")

    def _torment(self, owner, kind):
        is_early = self.rng.random() < 0.2  # before the watcher has had time to get ready
        if not is_early:
            wait_until(lambda: self._any_board(has_a_ready_watcher))
            self.suffer_passing_faults(3)
            self.count_passing_faults()
        self.pause(0.5)
        if self.rng.random() < 0.3:  # the process goes while one of its writes is held up
            self.rack.inject("delayed", next(iter(self.rack.servers)))
            self.verdict.struck["delayed"] += wait_until(lambda: self.dac.held_writes, 1.5)
        timed = not is_early and self.is_undisturbed()
        self.strike(kind)
        if kind == "walk_away":
            (self.folder / "enough").touch()
            owner.join(PATIENCE_S)
        elif kind == "SIGKILL":
            owner.kill()
        else:
            os.kill(owner.pid, getattr(signal, kind))
        if self.options.on_exit == "park" and kind != "SIGSTOP":
            self.require_parking(kind, timed)
        elif self.options.on_exit != "hold" or kind == "SIGSTOP":
            self.strike(self.alarm)
            self.require_parking(f"{kind} and {self.alarm}", timed)
        if kind == "SIGSTOP":  # it wakes with a stale idea of where the gates stand
            psutil.Process(owner.pid).resume()
            time.sleep(1.0)
            self.require_parking("waking up", timed=False)

    def _any_board(self, condition):
        addresses = {server.address for server in self.rack.servers.values()}
        return any(condition(board) for board in find_boards()[0] if board.resources & addresses)


def work_until_told(station, seed):
    """The program of ``InAnotherProcess``."""
    rng, enough = random.Random(seed), station.with_name("enough")
    sys.stdout = sys.stderr = station.with_name("owner.log").open("w", 1, "utf-8")
    with instruments.catching_signals(), open_conductor(station) as conductor:
        conductor.should_stop = enough.exists
        while not enough.exists():
            try:
                go_live(conductor)
                _, what, how = draw_job(rng, conductor)
                conductor.ramp(what) if how is None else conductor.measure(what, how=how)
            except MesoqError as error:
                print(time.time(), error, flush=True)
                if isinstance(error, Aborted):
                    return
                time.sleep(0.3)
