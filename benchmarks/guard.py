"""How soon parking begins after a leak, whatever else has gone wrong. Judged on the sample's log.

python -m benchmarks.guard [REPEATS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from mesoq.instruments import rack_status, release_watcher
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.log import read_log
from mesoq.instruments.guard.lock import FOLDER_VARIABLE

RACK = {"gates": 2, "slew": 0.1, "max_step": 0.002, "time_constant": 0.003, "timeout": 5.0}
OWNER = """
import ctypes, logging, sys, threading, time
from mesoq.instruments import open_conductor
conductor = open_conductor("station.yaml")
conductor.g1(0.1)
print("live", flush=True)
if sys.argv[1] == "paused terminal":  # nobody reads this pipe, and the writer keeps the log's lock
    logging.basicConfig()
    logging.warning("x" * 1_000_000)
if sys.argv[1] == "a library holds the GIL":
    time.sleep(2)
    ctypes.PyDLL(None).sleep(60)
try:
    while sys.argv[1] != "idle notebook":
        conductor.measure([[0.1, 0.0], [0.104, 0.0]] * 5)
except Exception:
    pass
threading.Event().wait()
"""
# What happens before the leak, the rack's options, and the deadline in seconds.
CASES = {
    "measuring": (lambda lab, owner: None, {}, 1),
    "idle notebook": (lambda lab, owner: None, {}, 1),
    "warm fridge": (lambda lab, owner: lab.inject("warm"), {"on_exit": "hold"}, 1),
    "paused terminal": (lambda lab, owner: None, {}, 1),
    "silent thermometer": (lambda lab, owner: lab.inject("silent", "fridge"), {}, 1),
    "silent lock-in": (lambda lab, owner: lab.inject("silent", "lockin"), {"on_exit": "hold"}, 1),
    "magnet hangs up": (lambda lab, owner: lab.inject("closed", "magnet"), {"magnet": True}, 1),
    "after mesoq set": (lambda lab, owner: owner.wait(), {}, 1),
    "a library holds the GIL": (lambda lab, owner: None, {}, 1),
    "suspended": (lambda lab, owner: psutil.Process(owner.pid).suspend(), {}, 1),
    "kill -9": (lambda lab, owner: owner.kill(), {}, 1),
    "kill -9, watch": (lambda lab, owner: owner.kill(), {"on_exit": "watch"}, 1),
    "kill -9 at the first write": (lambda lab, owner: owner.kill(), {}, 5),
}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)


def reaction(case, folder, phase):
    """Seconds from the leak until g1 is below anything that the owner would set."""
    trouble, options, _ = CASES[case]
    with VirtualCryostat(folder / "sample.log", **RACK | options) as lab:
        station = lab.write_station(folder / "station.yaml")
        words = ["-m", "mesoq", "set", "g1", "0.1"] if "set" in case else ["-c", OWNER, case]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-P", *words], cwd=folder, **pipes) as owner:
            try:
                early = "first write" in case
                wait_for(lambda: lab.sample.volts[0] >= (0.002 if early else 0.1) - 1e-6)
                time.sleep(0 if early else 2 + phase)
                trouble(lab, owner)
                time.sleep(0.3 if "silent" in case or "warm" in case else 0)
                lab.inject("leak")
                began, lowest = time.time(), min(lab.sample.volts[0], 0.1) - 1e-3
                wait_for(lambda: not lab.sample.volts.any())
            finally:
                owner.kill()
        release_watcher(station)
        seen = read_log(folder / "sample.log")
        assert not lab.breaches_in(seen) and not rack_status(station)
    return (
        next(c.time for c in seen if c.time > began and c.gate == "g1" and c.volts < lowest) - began
    )


if __name__ == "__main__":
    repeats, late = int(sys.argv[1]) if len(sys.argv) > 1 else 3, False
    state = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ[FOLDER_VARIABLE] = state.name
    for case, (*_, deadline) in CASES.items():
        seconds = []
        for repeat in range(repeats):
            with tempfile.TemporaryDirectory() as name:
                seconds.append(reaction(case, Path(name), 0.25 * repeat / repeats))
        late |= max(seconds) > deadline
        print(f"{case:28} {min(seconds):.2f} to {max(seconds):.2f} s, of {deadline} s", flush=True)
    sys.exit(late)
