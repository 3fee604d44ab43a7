"""Formats 1 and 2 of PotER, and format 1 of the Q-table."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.migration.nets import format_1_readings
from offtrail.core.spaces import rebuild

State = dict[str, Any]
WRAPPER_FORMAT = 3


def from_format_1(checkpoint: State) -> None:
    loop = checkpoint["loop"]
    from_format_2(checkpoint)
    if "head" in loop["agent"]:
        loop["agent"] = _upgrade_table(loop["agent"])


def from_format_2(checkpoint: State) -> None:
    collector = checkpoint.get("loop", {}).get("collector", {})
    if isinstance(envs := collector.get("envs"), dict) and "curriculum" in envs:
        collector["envs"] = upgrade_wrapper(envs, rebuild(checkpoint["spaces"][0])["observation"])  # type: ignore[index]


def upgrade_wrapper(state: Mapping[str, Any], space: gym.Space[Any]) -> State:
    """The `state_dict` or `goal_state` of a PotER wrapper around envs with this observation space."""
    state = dict(state)
    if "format" not in state:
        state |= {"format": 2, "readings": format_1_readings(space)}
        state["cells"] = _renamed(state["cells"], _still="still")
        if "curriculum" in state:
            state["curriculum"] = upgrade_curriculum(state["curriculum"])
    if state["format"] == 2:  # two kinds of cells had names that meant other cells to a search
        kind = {"ram": "position", "pixels": "foreground"}.get(state["kind"], state["kind"])
        state |= {"format": 3, "kind": kind}
    return state


def upgrade_curriculum(state: State) -> State:
    if "ledger" not in state:
        return state
    arrays = _renamed(state["ledger"], run="status", walkers="episodes", trails="recent_cells")
    arrays["episodes"] = _renamed(arrays["episodes"], ticket="index")
    arrays["status"] = _renamed(
        arrays["status"],
        episodes="round_length",
        issued="round_started",
        returned="round_finished",
        played="episodes",
    )
    rounds, dropped = state["counts"]
    return {"arrays": arrays, "rng": state["rng"], "rounds": rounds, "dropped": dropped}


def _upgrade_table(state: State) -> State:
    state = _renamed(state, head="status", log="history", tails="latest", stream="rng")
    state["status"] = _renamed(state["status"], logged="recorded", floor="oldest", guided="staged")
    return state | {"illegal": np.zeros(state["values"].shape, bool)}


def _renamed(state: Mapping[str, Any], /, **names: str) -> State:
    return {names.get(key, key): value for key, value in state.items()}
