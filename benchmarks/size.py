"""How much there is to hold in mind: `python benchmarks/size.py [--list]`.

It measures the offtrail that it imports, so `PYTHONPATH=other/src` measures another version.

A step of training is one call of `Loop.advance` under `--search`: a turn of search, a rollout and an update.
The one that calls the most functions is shown. A default run is a short one with no flags, from resolving
its settings to its evaluation. Compiled functions call no profiler, and so are not counted.
"""

import argparse
import ast
import inspect
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from unittest import mock

import offtrail
from offtrail.loops.base import Loop

ROOT = Path(offtrail.__file__).parent
ENV = "MiniGrid-DoorKey-8x8-v0"
STEPS = 8


class Calls:
    """The package's named functions that are called while this is the profiler."""

    def __init__(self) -> None:
        self._seen: set[CodeType] = set()

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            self._seen.add(frame.f_code)

    @property
    def functions(self) -> list[tuple[Path, str]]:
        named = (
            code for code in self._seen if code.co_flags & inspect.CO_OPTIMIZED and code.co_name[0] != "<"
        )
        places = {(Path(code.co_filename), code.co_qualname) for code in named}
        return sorted(place for place in places if place[0].is_relative_to(ROOT))

    @property
    def files(self) -> list[Path]:
        return sorted({file for file, _ in self.functions})


def calls_of(function: Callable[[], object]) -> Calls:
    sys.setprofile(calls := Calls())
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


def default_run(folder: Path) -> Calls:
    return calls_of(partial(offtrail.train, ENV, out=folder, steps=8192, progress=False))


def step_with_search(folder: Path) -> Calls:
    steps: list[Calls] = []
    advance, log = Loop.advance, {"every": 1, "eval_episodes": 0}
    with mock.patch.object(Loop, "advance", lambda loop: steps.append(calls_of(partial(advance, loop)))):
        offtrail.train(
            ENV, out=folder, search=True, log=log, callback=lambda _: len(steps) >= STEPS, progress=False
        )
    return max(steps[1:], key=lambda calls: len(calls.functions))  # the first also builds and calibrates


def constants(file: Path) -> list[str]:
    """The names at the top level of a module that it binds to a number."""
    module = sys.modules[
        ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    ]
    assignments = [
        node for node in ast.parse(file.read_text()).body if isinstance(node, ast.Assign | ast.AnnAssign)
    ]
    names = (
        node for assignment in assignments for node in ast.walk(assignment) if isinstance(node, ast.Name)
    )
    bound = [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return [name for name in bound if type(vars(module).get(name)) in (int, float)]


def settings(file: Path) -> int:
    """Every setting of a run, a search or a reward is declared by a call of `setting`."""
    calls = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
    return sum(getattr(call.func, "id", None) == "setting" for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="also name the constants and the functions")
    listing = parser.parse_args().list
    files = sorted(ROOT.rglob("*.py"))
    with tempfile.TemporaryDirectory() as folder:
        step, run = step_with_search(Path(folder, "search")), default_run(Path(folder, "default"))
    figures = {
        "lines of source": sum(len(file.read_text().splitlines()) for file in files),
        "settings": sum(map(settings, files)),
        "constants in the files of a default run": sum(len(constants(file)) for file in run.files),
        "constants in the files of a step with search": sum(len(constants(file)) for file in step.files),
        "files of a step with search": len(step.files),
        "functions of a step with search": len(step.functions),
    }
    for file in sorted({*run.files, *step.files}) if listing else ():
        functions = [name for home, name in step.functions if home == file]
        print(file.relative_to(ROOT), *constants(file), "|", *functions)
    for name, figure in figures.items():
        print(f"{figure:7,}  {name}")


if __name__ == "__main__":
    main()
