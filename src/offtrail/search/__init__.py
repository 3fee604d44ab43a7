"""Return, then explore: search that goes back to the frontier on purpose."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from offtrail.search.archive import Archive, Entry
from offtrail.search.paths import Path
from offtrail.search.searching import Search
from offtrail.search.settings import SearchSettings

__all__ = ["Archive", "Entry", "Path", "Search", "SearchSettings"]


class _CallablePackage(ModuleType):
    """`offtrail.search(...)` runs a search with a folder, though the name is also this package's."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return import_module("offtrail.experiments.search").search(*arguments, **keywords)


sys.modules[__name__].__class__ = _CallablePackage
