"""Importing the code that a user names as `module:name`. This is the only place that does so."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import reduce
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from offtrail.core.errors import InputError, unknown

FROM_PYTHON = "python object "  # the prefix in a config of what was passed as an object, not by name

_allowed: ContextVar[frozenset[str] | None] = ContextVar("allowed", default=None)  # None allows all


@contextmanager
def restricted_imports(restricted: bool = True, allowed: Iterable[str] = ()) -> Iterator[None]:
    """Refuse to import any module but the `allowed` ones, while settings from a run folder are in use.

    A run folder may come from anyone, and importing a module runs its code.
    """
    token = _allowed.set(frozenset(allowed) if restricted else None)
    try:
        yield
    finally:
        _allowed.reset(token)


def import_user_module(name: str, what: str) -> ModuleType:
    """The module `name`, installed or in the current folder. Errors say that `what` needs it."""
    if (allowed := _allowed.get()) is not None and name not in allowed:
        raise InputError(
            f"This run needs to import {name!r}, which runs that code. "
            "If you trust it, add --trust (in Python, trust=True)."
        )
    if not _is_dotted_name(name):
        raise InputError(f"{what} needs a module's name before the colon, not {name!r}.")
    package = name.partition(".")[0]
    if package not in sys.modules and find_spec(package) is None and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        with restricted_imports(False):  # this code is trusted, and so is what it names
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{what} needs the module {error.name!r}. Install it, or run from the folder that holds it, "
            "and write its name without .py."
        ) from error


def import_object(path: str, what: str) -> Any:
    """The function or class at `module:name`. `what` is the setting that names it, for errors."""
    if path.startswith(FROM_PYTHON):
        raise InputError(f"This run's {what} was a {path}, which cannot be imported. Pass it again.")
    module_name, _, name = path.partition(":")
    if not _is_dotted_name(name):
        raise InputError(f"{what} must be written as module:name, but is {path!r}.")
    module = import_user_module(module_name, what)
    if not callable(found := _look_up(module, name)):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{what}: {unknown(f'function or class in {module_name}:', name, names)}")
    return found


def name_of(function: Any) -> str:
    """How a config records a function or class: as `module:name` if another process can import it."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    if module in sys.modules and module != "__main__" and _look_up(sys.modules[module], name) is function:
        return f"{module}:{name}"
    return object_label(function)


def object_label(value: Any) -> str:
    """How a config records an object that has to be passed again to use the run."""
    return FROM_PYTHON + getattr(value, "__name__", type(value).__name__)


def _look_up(module: ModuleType, name: str) -> Any:
    with suppress(AttributeError):
        return reduce(getattr, name.split("."), module)
    return None


def _is_dotted_name(text: str) -> bool:
    return all(word.replace("-", "_").isidentifier() for word in text.split("."))
