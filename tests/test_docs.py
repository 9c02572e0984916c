"""Every Python example in the manual runs, and every command in it exists with its flags."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pytest

from mesoq.cli import command_group

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    text = "".join(blocks(page, "(?:sh|bash|console|shell)")).replace("\\\n", " ")
    return [
        shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?mesoq (.*)", text, re.M)
    ]


@pytest.fixture
def bench(tmp_path):
    shutil.copy(ROOT / "station.yaml", tmp_path)
    shutil.copytree(ROOT / "stations", tmp_path / "stations")
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, bench, monkeypatch):
    monkeypatch.chdir(bench)
    Path("example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_take_the_flags_shown(page):
    for words in commands(page):
        command, rest = command_group(), [word for word in words if word != "&"]
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), rest.pop(0))
            assert command, words
        if "--help" not in rest:
            command.make_context("mesoq", rest)


def test_the_first_run_works_as_written(mesoq, bench):
    for words in commands(ROOT / "docs/tutorial/first-run.md"):
        done = mesoq(*words)
        assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8"))
    for target, anchor in links:
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_source_files_that_are_named_exist(page):
    folders = "mesoq", "procedures", "instruments", "reservoir", "simulators", "tests"
    sources = [path.as_posix() for name in folders for path in (ROOT / name).rglob("*.py")]
    text = page.read_text(encoding="utf-8")
    for name in re.findall(r"[`\s]([\w/]+\.py)`", text):
        assert any(source.endswith(f"/{name}") for source in sources), name
    for name in re.findall(r"benchmarks\.(\w+)[`\s]", text):
        assert (ROOT / "benchmarks" / f"{name}.py").exists(), name
