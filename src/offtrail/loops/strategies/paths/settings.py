"""The settings of search during training."""

from dataclasses import dataclass
from typing import Literal

from offtrail.core.settings import setting
from offtrail.search.settings import SearchSettings


@dataclass(frozen=True)
class PathSettings(SearchSettings):
    enabled: Literal["auto"] | bool = setting(False, "Search from the start, never, or if learning stalls")
    after: int = setting(20_000, "auto: the steps of plain training before a search may start", least=1)
    share: float = setting(0.9, "The share of steps that search takes until it has a path", most=0.99)
    later_share: float = setting(0.2, "Its share from then on, for paths under further seeds", most=0.99)
    seed_steps: int | None = setting(None, "Steps after which an unsolved seed is given up", least=1)
    max_paths: int = setting(256, "The most paths to learn from, each under its own seed", least=1)
    start_share: float = setting(0.5, "The most envs, as a share, that start along a path", most=0.9)
    clone_updates: int = setting(100, "Gradient steps of behaviour cloning after each rollout")
