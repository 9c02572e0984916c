import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from mesoq.cli import COMMANDS
from mesoq.procedures.catalog import PROCEDURES

ROOT = Path(__file__).parents[1]
FOLDERS = ("instruments", "procedures", "reservoir", "simulators", "stations")
EXTRAS = {"torch", "cudaq", "PySide6", "distributed"}
FRAMEWORKS = {"qcodes", "pyvisa", "pymeasure"}


def python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def loaded_by(code, cwd):
    lister = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    return set(python("-c", lister + code, cwd=cwd).split())


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_nothing_heavy(tmp_path, arguments):
    loaded = loaded_by(f"sys.argv[1:] = {arguments}\nfrom mesoq.cli import main; main()", tmp_path)
    assert not loaded & (EXTRAS | FRAMEWORKS | {"numpy", "numba", "matplotlib", "rich"})
    assert loaded >= (COMMANDS.keys() if len(arguments) == 1 else PROCEDURES.keys() - {"reproduce"})


def test_physics_and_learning_need_no_lab_framework(tmp_path):
    modules = ("simulators.circuit", "reservoir.transformers", "reservoir.temporal.scans")
    code = "; ".join(f"import mesoq.{name}" for name in modules)
    assert not loaded_by(code, tmp_path) & (EXTRAS | FRAMEWORKS)


def test_the_wheel_is_whole_and_runs_read_only_without_the_extras(tmp_path, monkeypatch):
    listed = subprocess.run(
        ["git", "ls-files"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    # Without the links under mesoq/, as in a checkout on Windows.
    tracked = [name for name in listed.stdout.splitlines() if (ROOT / name).is_file()]
    for name in tracked:
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clone" / name).write_bytes((ROOT / name).read_bytes())
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "clone", cwd=tmp_path)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("mesoq/")}
        wheel.extractall(tmp_path / "site")
    wanted = {f"mesoq/{name}" for name in tracked if name.split("/")[0] in FOLDERS}
    assert packed == wanted | {name for name in tracked if name.startswith("mesoq/")}

    # Permissions would not stop root, but a file in the cache folder's place does.
    for package in (tmp_path / "site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    # -S keeps the editable install out of sight.
    code = f"""
import sys
sys.path += [{str(tmp_path / "site")!r}, {sysconfig.get_path("purelib")!r}]
class NoExtras:
    def find_spec(name, path, target=None):
        if name in {sorted(EXTRAS)}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoExtras)
sys.argv[1:] = "run digits --nodes 100".split()
from mesoq.cli import main
main()
"""
    output = python("-S", "-P", "-c", code, cwd=tmp_path)
    assert f"Station: {(tmp_path / 'site').resolve()}" in output
    assert "Accuracy on synthetic speech" in output
    assert output.count("Compiling kernels") == 1
    assert "Compiling kernels" not in python("-S", "-P", "-c", code, cwd=tmp_path)


def test_compiling_is_announced_outside_a_run_too_and_only_for_our_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import sys, numba, numpy as np
sys.stderr = sys.stdout
from mesoq.reservoir.device.tables import content_keys
print(numba.njit(lambda: "theirs")())
content_keys(np.zeros((1, 1), int))
"""
    assert python("-c", code, cwd=tmp_path).split()[:3] == ["theirs", "Compiling", "kernels,"]


def test_a_clone_imports_whole_and_its_kernels_follow_an_edited_helper(tmp_path):
    # Without the links under mesoq/, as on Windows; -S keeps the editable install out of sight.
    for folder in ("mesoq", *FOLDERS):
        ignored = shutil.ignore_patterns("__pycache__", "demo_digits", *FOLDERS)
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=ignored)
    (tmp_path / "simulators/user.py").write_text(
        "from mesoq.simulators.compiled import kernel\n"
        "from mesoq.simulators.middle import FACTOR\n"
        "@kernel\ndef scaled(x):\n    return FACTOR * x\n"
    )
    (tmp_path / "simulators/middle.py").write_text("from mesoq.simulators.helper import FACTOR")
    code = f"""
import sys
sys.path.append({sysconfig.get_path("purelib")!r})
from mesoq.instruments import find_station
import mesoq.simulators.user
scaled = mesoq.simulators.user.scaled
print(find_station(None).is_file(), scaled(1), len(scaled.stats.cache_hits))
"""
    for factor, cached in ((2, 0), (2, 1), (30, 0)):
        (tmp_path / "simulators/helper.py").write_text(f"FACTOR = {factor}")
        assert python("-S", "-c", code, cwd=tmp_path).split() == ["True", str(factor), str(cached)]
