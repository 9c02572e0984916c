"""Every Python example in the manual runs, and every command in it exists with its flags."""

import re
import shlex
import shutil
import subprocess
import sys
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
def test_python_examples_run(page, bench):
    (bench / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "example.py"], cwd=bench, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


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
        if "--data" not in words:  # the reader's own files
            done = mesoq(*words)
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target in re.findall(
        r"\]\(([^):#]+\.(?:md|png))(?:#[^)]*)?\)", page.read_text(encoding="utf-8")
    ):
        assert (page.parent / target).exists(), target
