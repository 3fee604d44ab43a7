"""PotER: sub-goals from a potential field. Names load on first use, so that the settings import quickly."""

import importlib
from typing import TYPE_CHECKING, Any

from offtrail.poter.settings import CurriculumSettings

if TYPE_CHECKING:
    from offtrail.poter.curriculum import Curriculum
    from offtrail.poter.pictures import draw
    from offtrail.poter.wrapper import PotER

__all__ = ["Curriculum", "CurriculumSettings", "PotER", "draw"]

_HOMES = {"Curriculum": "curriculum", "PotER": "wrapper", "draw": "pictures"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"offtrail.poter.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'offtrail.poter' has no attribute {name!r}")
