"""Settings are dataclass fields, each declared once with its type, default, range and help text."""

import dataclasses
import functools
import inspect
import math
import os
import types
import typing
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Literal, TypeVar

from offtrail.core.errors import InputError, choose, unknown

T = TypeVar("T")
_CLASS_SETTINGS: dict[type, type] = {}


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = 0,
    most: float | None = None,
    positive: bool = False,
    below: float | None = None,
    check: Callable[[Any, str], Any] | None = None,
) -> Any:
    """A dataclass field. Numbers must lie in [least, most], under `below`, and above 0 if `positive`.

    `check(value, name)` gives the setting or raises. It takes the place of the check of its type.
    """
    limits = {"least": least, "most": most, "positive": positive, "below": below}
    return _field(default, limits | {"help": help, "check": check})


def build(cls: type[T], values: Mapping[str, Any], section: str = "") -> T:
    """The settings `cls` from a table that a user wrote, with every name, type and range checked."""
    if not isinstance(values, Mapping):
        raise InputError(f"{section} is a table of settings: write {section}.KEY=VALUE, not {values!r}.")
    prefix = f"{section}." if section else ""
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    hints = typing.get_type_hints(cls)
    checked = {}
    for key, value in values.items():
        if key not in fields:
            raise unknown("setting", prefix + key, [prefix + name for name in fields])
        check = fields[key].metadata.get("check")
        checked[key] = check(value, prefix + key) if check else convert(value, hints[key], prefix + key)
        _check_range(checked[key], fields[key].metadata, prefix + key)
    return cls(**checked)


def class_settings(cls: type) -> type:
    """The dataclass of the settings that a plain class and its bases declare as attributes.

    A subclass changes a default by assigning a plain value.
    """
    if cls in _CLASS_SETTINGS:
        return _CLASS_SETTINGS[cls]
    found: dict[str, tuple[Any, Any, Any]] = {}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            if isinstance(value, dataclasses.Field):
                hint = inspect.get_annotations(base, eval_str=True).get(name, type(value.default))
                found[name] = hint, value.default, value.metadata
            elif name in found:
                found[name] = found[name][0], getattr(base, name), found[name][2]
    fields = [(name, hint, _field(default, metadata)) for name, (hint, default, metadata) in found.items()]
    return _CLASS_SETTINGS.setdefault(cls, dataclasses.make_dataclass("Settings", fields))


def _field(default: Any, metadata: Mapping[str, Any]) -> Any:
    if default.__hash__:
        return dataclasses.field(default=default, metadata=metadata)
    return dataclasses.field(default_factory=functools.partial(copy, default), metadata=metadata)


def convert(value: Any, hint: Any, name: str) -> Any:
    """`value` as the type `hint`. TOML has no null, so the word "none" stands for it."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif getattr(value, "shape", None) == ():  # one of NumPy's numbers
        value = value.item()
    options = typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)
    if type(None) in options and (value is None or (isinstance(value, str) and value.lower() == "none")):
        return None
    for option in sorted(options, key=lambda option: typing.get_origin(option) is not Literal):
        origin = typing.get_origin(option) or option
        if origin is Literal and isinstance(value, str):
            if len(options) == 1 or value.lower() in typing.get_args(option):
                return choose(f"value for {name}:", value, typing.get_args(option))
        elif origin is int and (isinstance(value, str) or _is_number(value)):
            return parse_count(value, name)
        elif origin is float and _is_number(value):
            return float(value)
        elif (origin is Callable and callable(value)) or (
            origin in (bool, str, dict, list) and isinstance(value, origin)
        ):
            return value
    raise InputError(f"{name} must be {' or '.join(map(_describe, options))}, but is {value!r}.")


def parse_count(value: str | float, name: str) -> int:
    """A whole number written as 2000000, 2_000_000, 2e6, 2M or 500k."""
    from decimal import Decimal, DecimalException

    text = str(value).strip().lower()
    factor = {"k": 10**3, "m": 10**6, "b": 10**9}.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if factor > 1 else text) * factor
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    except DecimalException:
        pass
    raise InputError(f"{name} must be a whole number such as 500000, 2e6, 2M or 2_000_000, but is {value!r}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def _describe(hint: Any) -> str:
    if typing.get_origin(hint) is Literal:
        return " or ".join(map(repr, typing.get_args(hint)))
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a table"}
    words[Callable] = "a function"  # type: ignore[index]
    return words.get(typing.get_origin(hint) or hint, "'none'" if hint is type(None) else "a list")


def _check_range(value: Any, limits: Mapping[str, Any], name: str) -> None:
    if not _is_number(value):
        return
    if limits["positive"] and value <= 0:
        raise InputError(f"{name} must be above 0, but is {value}.")
    if limits["least"] is not None and value < limits["least"]:
        raise InputError(f"{name} must be at least {limits['least']}, but is {value}.")
    if limits["below"] is not None and value >= limits["below"]:
        raise InputError(f"{name} must be below {limits['below']}, but is {value}.")
    if limits["most"] is not None and value > limits["most"]:
        raise InputError(f"{name} must be at most {limits['most']:,}, but is {value:,}.")
    if math.isinf(value) and limits["least"] is not None:
        raise InputError(f"{name} must be finite, but is {value}.")
