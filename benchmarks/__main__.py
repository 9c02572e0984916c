"""Every benchmark, one after the other: python -m benchmarks"""

import subprocess
import sys
import time

from benchmarks.commands import data_folder

ALL = [
    "short_commands", "wire", "speech", "qfwp", "engines", "gpu", "series", "window", "guard",
    "lists", "restless", "rack", "faults", "echo_state", "accuracy", "estimators", "forecasts",
    "trained", "matrix",
]  # fmt: skip

data_folder()
failed = []
for name in ALL:
    print(f"\n# {name}", flush=True)
    start = time.perf_counter()
    if subprocess.call([sys.executable, "-m", *f"benchmarks.{name}".split()]):
        failed.append(name)
    print(f"({(time.perf_counter() - start) / 60:.1f} min)", flush=True)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
