"""The settings of PotER."""

import math
from dataclasses import dataclass

from offtrail.core.settings import setting


@dataclass(frozen=True, kw_only=True)
class CurriculumSettings:
    """The `[curriculum]` table."""

    cell: str = setting(
        "auto",
        "What counts as one place: auto, observation, info, coordinates, foreground, pixels, "
        "one of the suite's own, or module:function.",
    )
    death: str = setting(
        "auto", "What counts as a death: auto (the task's own rule), never or module:function."
    )
    coordinates: list | None = setting(None, "The entries of a vector observation that make the cell.")
    bounds: list | None = setting(None, "A [low, high] for each coordinate; by default those of the space.")
    bins: int = setting(20, "Cells along each coordinate.", least=2, most=10_000)
    influence: int | None = setting(
        None,
        "d_o: a death repels cells up to this many steps before it. By default the cells choose.",
        most=1000,
    )
    attraction: float = setting(1.0, "k_a: the weight of the distance from the last goal.", positive=True)
    repulsion: float = setting(-math.inf, "k_r: the weight of nearness to a death.", least=None, most=0)
    episodes: int = setting(50, "N: episodes of exploration before each goal is chosen.", least=1, most=1024)
    random_actions: bool = setting(True, "Explore with uniform actions; if false, with the agent's own.")
    goal_reward: float = setting(1.0, "What each goal pays, once in an episode.", positive=True)
    window: int = setting(20, "How many recent attempts a goal is judged on.", least=1, most=10_000)
    mastery: float = setting(0.5, "The share of them that must reach it.", positive=True, most=1)
    patience: int = setting(200, "Attempts after which a goal that none of them reach is dropped.", least=1)
    max_goals: int = setting(64, "The most goals in the chain.", least=1, most=4096)
    max_cells: int = setting(
        100_000, "The most cells kept; the least recently seen go.", least=16, most=10**8
    )
