"""Take the manual's pictures from real runs of the commands that stand beside them.

python scripts/draw_run_figures.py [PICTURE...]

The picture `tutorial` follows that page from the cold dot to the export, and takes some minutes.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_diabetes

from mesoq.cli import command_group

DOCS = Path(__file__).resolve().parents[1] / "docs"
MESOQ = [sys.executable, "-P", "-m", "mesoq"]
# picture -> the run, and those of its figures that stand side by side
RUNS = {
    "digits": ("digits", ["cochleagram", "confusion"]),
    "narma": ("narma --order 10", ["trace"]),
    "learn": ("learn --data diabetes.csv --target progression", ["parity"]),
    "field": ("characterize --field 0.1", ["field"]),
    "map": ("sweep --gates g1,g2 --start -0.15 --stop 0.15", ["sweep"]),
    "over": ("sweep --over temperature=0.05:4:8", ["over"]),
    "grid": (
        "grid --data transmon --recipe paper --epochs 20 --qubits 4,6,8 --window 4,16,64",
        ["mse"],
    ),
}
SHRUNK = 0.7  # from print resolution to a screen's


def keep(picture, paths):
    panels = [Image.open(path).convert("RGB") for path in paths]
    height = max(panel.height for panel in panels)
    sheet, left = Image.new("RGB", (sum(panel.width for panel in panels), height), "white"), 0
    for panel in panels:
        sheet.paste(panel, (left, (height - panel.height) // 2))
        left += panel.width
    sheet.thumbnail((SHRUNK * sheet.width, SHRUNK * sheet.height), Image.Resampling.LANCZOS)
    sheet.quantize(dither=Image.Dither.NONE).save(DOCS / f"figures/{picture}.png", optimize=True)


def draw_run(picture):
    command, figures = RUNS[picture]
    table = load_diabetes(as_frame=True, scaled=False).frame
    table.rename(columns={"target": "progression"}).to_csv("diabetes.csv", index=False)
    command_group().main(["run", *command.split(), "--out", "run"], standalone_mode=False)
    keep(picture, [f"run/{figure}.png" for figure in figures])


def follow_tutorial():
    page = (DOCS / "tutorial/sample-to-figure.md").read_text(encoding="utf-8")
    cooling, *steps = map(shlex.split, re.findall(r"^mesoq (.*)", page, re.M))
    with subprocess.Popen([*MESOQ, *cooling]) as cryostat:
        try:
            while cryostat.poll() is None and not Path("cold.yaml").exists():
                time.sleep(0.1)
            for words in steps:
                subprocess.run([*MESOQ, *words], input="y\n", text=True, check=True)
                if words[:2] == ["run", "pinchoff"]:
                    shutil.copy("runs/pinchoff/suggested.yaml", "station.yaml")
        finally:
            subprocess.run([*MESOQ, "park", "--station", "cold.yaml"])
            cryostat.terminate()
    keep("tutorial", ["paper/figures/over.png"])


if __name__ == "__main__":
    for name in sys.argv[1:] or [*RUNS, "tutorial"]:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            if name == "tutorial":
                follow_tutorial()
            else:
                draw_run(name)
