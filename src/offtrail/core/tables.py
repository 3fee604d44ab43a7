"""Nested tables of settings: reading them from files and overrides, and laying one over another."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError

Table = dict[str, Any]

LARGEST_FILE = 10**7


def read_text(path: str | Path) -> str:
    path = Path(path)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is over {LARGEST_FILE // 10**6} MB, which is the most that is read.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_table(path: str | Path) -> Table:
    """A TOML file, with its keys in lower case."""
    text = read_text(path)
    try:
        return _lower(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. "
            'Write key = value, with text in straight quotes ("2M").'
        ) from error


def parse_overrides(overrides: Iterable[str]) -> Table:
    """`section.key=value` items as a table. A value is read as TOML if it can be, and else as text."""
    table: Table = {}
    for override in overrides:
        name, equals, text = (piece.strip() for piece in override.partition("="))
        if not equals or not text or "" in name.split("."):
            raise InputError(f"Write a setting as SECTION.KEY=VALUE, such as ppo.lr=3e-4, not {override!r}.")
        value = _parse_value(text)
        for key in reversed(name.split(".")):
            value = {key: value}
        table = merge(table, _lower(value))
    return table


def merge(*tables: Mapping[str, Any]) -> Table:
    """A new table in which later tables win, key by key at every depth."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, Mapping):
                below = merged.get(key)
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested table with dotted names, such as "ppo.lr"."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        try:
            return float(text)  # TOML has no .5 or 1.e-3
        except ValueError:
            return text
    return value


def _lower(table: Mapping[str, Any]) -> Table:
    """The env's own keywords, under `options`, keep their case."""
    lowered: Table = {}
    for key, value in table.items():
        name = key.lower()
        if name in lowered:
            raise InputError(f"The setting {name!r} is given twice, in different letter case.")
        if isinstance(value, list):
            value = [
                _lower(item) if isinstance(item, Mapping) and name != "options" else item for item in value
            ]
        lowered[name] = _lower(value) if isinstance(value, Mapping) and name != "options" else value
    return lowered
