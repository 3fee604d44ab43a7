"""The settings of search during training."""

from dataclasses import dataclass
from typing import Literal

from offtrail.core.settings import setting
from offtrail.search.settings import SearchSettings


@dataclass(frozen=True)
class PathSettings(SearchSettings):
    enabled: Literal["auto"] | bool = setting(False, "Search from the start, never, or if the run is stuck")
    after: int = setting(20_000, "auto: the steps of plain training before a search may start", least=1)
    share: float = setting(0.9, "The share of steps that search takes while the policy fails", most=0.99)
    later_share: float = setting(
        0.2, "Its share once there is a path, or if the policy may be done", most=0.99
    )
    seed_steps: int | None = setting(None, "Steps after which an unsolved seed is given up", least=1)
    max_paths: int = setting(256, "The most paths to learn from, each under its own seed", least=1)
    start_share: float = setting(0.5, "The most envs, as a share, that start along a path", most=0.9)
    stall: int | None = setting(
        None,
        "For a long path: a death, or this many steps without progress, ends an episode at a cost",
        least=1,
    )
    pay: float = setting(1.0, "What progress along a whole path pays, in that path's largest rewards")
