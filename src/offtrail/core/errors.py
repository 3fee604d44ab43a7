"""The errors that a user can fix, and helpers that word them."""

import difflib
import importlib
import os
import re
import shlex
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A mistake in what the user gave. The command line prints it and exits with status 2."""


class RunError(RuntimeError):
    """A run cannot go on, as after a NaN from the env. The command line exits with status 1."""


class Notice(UserWarning):
    """Something that the user should know, which does not stop the command."""


def shell_quote(word: str | os.PathLike[str]) -> str:
    """`word` as one argument of a command that the user may paste into this system's shell."""
    text = os.fspath(word)
    if os.name != "nt":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w.:/\\+-]+", text) else '"' + text.rstrip("\\").replace('"', '""') + '"'


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def unknown(what: str, given: object, valid: Iterable[str]) -> InputError:
    """The error for a mistyped name: it gives the nearest valid one, and all of them if they are few."""
    names = {name.lower(): name for name in valid}
    listed = len(names) <= 30
    typed = str(given).lower()

    def likeness(name: str) -> tuple[float, bool]:
        return difflib.SequenceMatcher(None, typed, name).ratio(), name[:1] == typed[:1]

    nearest = max(names, key=likeness, default=None)
    message = f"Unknown {what} {given!r}."
    if nearest is not None and (not listed or likeness(nearest)[0] >= 0.5):
        message += f" Did you mean {names[nearest]!r}?"
    if listed and names:
        message += f" Valid values: {', '.join(names.values())}."
    return InputError(message)


def choose(what: str, given: object, valid: Iterable[str]) -> str:
    """The valid name that `given` spells, in any letter case."""
    names = list(valid)
    for name in names:
        if isinstance(given, str) and name.lower() == given.lower():
            return name
    raise unknown(what, given, names)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the {extra!r} extra ({error.name} is not installed). "
            f'In your clone of offtrail, run: pip install ".[{extra}]"'
        ) from error


def describe_error(error: BaseException) -> str:
    """Our own errors say what went wrong. Any other needs its type."""
    return str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
