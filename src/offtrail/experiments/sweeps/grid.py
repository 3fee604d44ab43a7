"""Sweep files: finding them, and multiplying out their lists."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError, choose
from offtrail.core.tables import Table, merge, parse_overrides, read_table

MOST_RUNS = 100_000
_STUDIES = Path(__file__).parent / "studies"


def studies() -> dict[str, str]:
    """The sweeps that come with offtrail, by name, each with its description."""
    paths = sorted(_STUDIES.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: read_table(path)["description"] for path in paths}


def find_sweep(source: str | Path) -> Path:
    """The file of a sweep or a study."""
    path = Path(source).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    return _STUDIES / f"{choose('file or study', str(source), studies())}.toml"


def read_sweep(source: str | Path | Mapping[str, Any]) -> Table:
    return merge(source) if isinstance(source, Mapping) else read_table(find_sweep(source))


def parse_lists(overrides: Iterable[str]) -> Table:
    """Overrides whose values may be lists. A shell strips the quotes in `bonus=["e3b","rnd"]`."""

    def lists(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: lists(inner) for key, inner in value.items()}
        if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
            items = [item for item in value[1:-1].split(",") if item.strip()]
            return [parse_overrides([f"item={item}"])["item"] for item in items]
        return value

    return lists(parse_overrides(overrides))


def expand(sweep: Mapping[str, Any], overrides: Mapping[str, Any]) -> Iterator[Table]:
    """One table for each choice from the lists, in each `[[case]]` laid over the rest of the file."""
    shared = {key: value for key, value in sweep.items() if key not in ("description", "case")}
    cases = sweep.get("case", [{}])
    if not (isinstance(cases, list) and cases and all(isinstance(case, Mapping) for case in cases)):
        raise InputError("Start each case with [[case]], in double brackets.")
    grids = [dict(_axes(merge(shared, case, overrides))) for case in cases]
    count = sum(math.prod(map(len, axes.values())) for axes in grids)
    if count > MOST_RUNS:
        size = f"{count:,}" if count < 10**18 else "over 10^18"
        raise InputError(f"This sweep has {size} runs, and the limit is {MOST_RUNS:,}. Shorten its lists.")
    return (
        _nest(zip(axes, choice, strict=True))
        for axes in grids
        for choice in itertools.product(*axes.values())
    )


def _axes(
    table: Mapping[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for key, value in table.items():
        path = (*above, key)
        if isinstance(value, Mapping):
            yield from _axes(value, path)
        elif value == []:
            raise InputError(f"The list for {'.'.join(path)} is empty, which leaves no run. Give it a value.")
        elif not above and isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
            raise InputError(f"{key} is a list of tables. Put settings that change together in a [[case]].")
        else:
            yield path, value if isinstance(value, list) else [value]


def _nest(items: Iterable[tuple[tuple[str, ...], Any]]) -> Table:
    table: Table = {}
    for (*sections, key), value in items:
        inner = table
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[key] = value
    return table
