"""The settings of a search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from offtrail.core.settings import setting


@dataclass(frozen=True)
class SearchSettings:
    cell: str | Callable[..., Any] = setting(
        "auto", "auto, observation, info, view, position, ram, pixels or module:function"
    )
    restore: Literal["auto", "replay", "copy"] = setting("auto", "auto copies states where the env can")
    max_cells: int = setting(200_000, "The most entries of the archive", least=16, most=50_000_000)
    max_megabytes: float = setting(1000.0, "The most memory for copied states", positive=True)
    explorers: int | None = setting(None, "Envs that explore together; none chooses", least=1, most=4096)
    step_cost: float = setting(0.0, "What a step costs when the returns of two paths to a cell are compared")
    patience: int | None = setting(None, "Steps without a find that end an attempt; none chooses", least=1)
