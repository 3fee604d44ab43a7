"""Exploration for reinforcement learning.

Names load on first use, so that importing one part does not pay for the others.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offtrail import search
    from offtrail.core.errors import InputError, RunError
    from offtrail.core.spaces import Spaces
    from offtrail.core.transitions import Transitions
    from offtrail.experiments.evaluate import evaluate
    from offtrail.experiments.exporting import export
    from offtrail.experiments.policy import load
    from offtrail.experiments.training import resume, train

__all__ = [
    "InputError",
    "RunError",
    "Spaces",
    "Transitions",
    "evaluate",
    "export",
    "load",
    "resume",
    "search",
    "train",
]

_HOMES = {
    "InputError": "core.errors",
    "RunError": "core.errors",
    "Spaces": "core.spaces",
    "Transitions": "core.transitions",
    "evaluate": "experiments.evaluate",
    "export": "experiments.exporting",
    "load": "experiments.policy",
    "resume": "experiments.training",
    "train": "experiments.training",
}
_PACKAGES = (
    "agents",
    "cells",
    "envs",
    "experiments",
    "integrations",
    "nets",
    "poter",
    "reports",
    "rewards",
    "search",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"offtrail.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"offtrail.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("offtrail")
    raise AttributeError(f"module 'offtrail' has no attribute {name!r}")
