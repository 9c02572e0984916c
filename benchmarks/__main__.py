"""Every benchmark: python -m benchmarks

Those that give scores or processor times run side by side, on one core each. Those that read the
wall clock then have the machine to themselves.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.commands import ONE_CORE, data_folder

SIDE_BY_SIDE = [
    "trained", "forecasts", "accuracy", "echo_state", "estimators", "engines", "restless", "qfwp",
    "flown", "software", "impostors", "characterize", "datasets",
]  # fmt: skip
ALONE = [
    "matrix", "short_commands", "wire", "speech", "gpu", "series", "window", "guard", "lists",
    "rack", "faults", "whole_sample",
]  # fmt: skip


def passes(environment, name):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(f"\n# {name} ({(time.perf_counter() - start) / 60:.1f} min)\n{done.stdout}", flush=True)
    return not done.returncode


data_folder()
with ThreadPoolExecutor(os.cpu_count()) as pool:
    passed = list(pool.map(partial(passes, ONE_CORE), SIDE_BY_SIDE))
passed += [passes({}, name) for name in ALONE]
failed = [name for name, good in zip(SIDE_BY_SIDE + ALONE, passed, strict=True) if not good]
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
