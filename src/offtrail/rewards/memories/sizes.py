"""How large memories are by default."""

from typing import Literal

Size = int | Literal["auto"]

EPISODE_STATES = 30_000  # for each env
ALL_EPISODES_STATES, ALL_EPISODES_BYTES = 2**23, 2**30
STORE_STEPS = 128  # vector steps in a store of experience
STORE_BYTES = 2**28  # of the observations in it


def episode_capacity(capacity: Size, num_envs: int, state_bytes: int) -> int:
    """The states remembered for each env. Many envs share a fixed total."""
    if capacity != "auto":
        return capacity
    return max(
        16, min(EPISODE_STATES, min(ALL_EPISODES_STATES, ALL_EPISODES_BYTES // state_bytes) // num_envs)
    )


def store_capacity(capacity: Size, least: int, row_bytes: int, num_envs: int) -> int:
    """The rows of a store that all envs share; by default `least`, or more for many envs."""
    wanted = max(least, STORE_STEPS * num_envs if num_envs > 128 else 0) if capacity == "auto" else capacity
    return max(2, min(wanted, STORE_BYTES // row_bytes))
