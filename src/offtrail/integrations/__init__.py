"""A bonus for other libraries' trainers, as a wrapper around their envs.

Each module loads on first use, so that none needs another's library.
"""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name in ("gymnasium", "rsl_rl", "sb3", "torchrl"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
