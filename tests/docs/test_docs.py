"""Every Python block of the manual runs, and every command in it parses."""

import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest
import typer.main
from extras import skip_without_extras

from offtrail.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def commands(page):
    text = "".join(blocks(page, "(?:sh|bash|console)")).replace("\\\n", " ")
    return re.findall(r"^(?:\$ )?offtrail (\w.*)", text, re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    for block in blocks(page, "python"):
        with skip_without_extras():
            exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_commands_parse(page):
    verbs = typer.main.get_command(app).commands
    for command in commands(page):
        verb, *arguments = shlex.split(command, comments=True)
        assert verbs[verb].make_context(verb, arguments).params


def test_the_tables_are_those_of_the_committed_results():
    check = subprocess.run([sys.executable, ROOT / "benchmarks/draw.py", "--check"], capture_output=True)
    assert check.returncode == 0, check.stderr
