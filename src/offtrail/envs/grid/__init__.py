"""MiniGrid tasks compiled with Numba, and the same tasks on the `minigrid` package for reference."""

from offtrail.envs.grid.reference import make_reference
from offtrail.envs.grid.tasks import GRID_IDS
from offtrail.envs.grid.vector import GridVectorEnv

__all__ = ["GRID_IDS", "GridVectorEnv", "make_reference"]
