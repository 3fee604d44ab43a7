"""Older states of rewards. The terms of a mix have headers of their own, and are upgraded as they load."""

import math
from typing import Any

import numpy as np

from offtrail.core.migration.cells import upgrade_statistics
from offtrail.core.migration.nets import format_1_readings
from offtrail.core.migration.weight import weight_from_format_1, weight_from_format_2
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step

_BASE = ("rng", "_normaliser", "_weight", "_started", "inputs", "optimiser", "terms")


def upgrade(state: dict[str, Any], spaces: Spaces, present: dict[str, Any]) -> dict[str, Any]:
    """`state` in the present format, for a reward on `spaces` whose own state is `present`."""
    if state.get("format") == 1:
        state = _from_format_1(state, spaces)
        state["state"] = present["state"] | state["state"]  # it left out what it could not save
    if state.get("format") == 2:
        base, stream = state["base"], state["base"]["stream"]
        stream["widest"] = 256 if stream.pop("in_blocks") else math.inf  # keys cannot be made anew
        base["weight"] = weight_from_format_2(base["weight"])
        upgrade_statistics(state["state"])
        state |= {"format": 3, "choices": present["choices"]}
    return state


def _from_format_1(old: dict[str, Any], spaces: Spaces) -> dict[str, Any]:
    """It held every attribute under its own name, arrays as tensors, and keys of whole rows."""
    state = dict(old["state"])
    episodes, watched = state.pop("_episodes"), state.pop("_record")
    record = {
        name: np.stack(column) for name, column in zip(Step._fields, zip(*watched, strict=True), strict=False)
    }
    base = {name.lstrip("_"): state.pop(name) for name in _BASE if name in state}
    base["stream"] = {"episodes": episodes, "record": record, "in_blocks": False}
    base["weight"] = weight_from_format_1(base["weight"])
    base["num_envs"] = len(episodes["open"])
    if "embedded_at" in state and "store" in state:  # RE3
        state["offered"] = state["store"]["added"]
    header = {"format": 2, "method": old["method"], "widths": old["widths"], "observe": None}
    readings = format_1_readings(spaces.observation_space, spaces.symbolic)
    return header | {
        "readings": readings,
        "base": base,
        "state": {name: _memory(value) for name, value in state.items()},
    }


def _memory(state: Any) -> Any:
    """Memories are known by their keys, as a user's reward may hold them under any name."""
    if isinstance(state, list | tuple):
        return type(state)(map(_memory, state))
    if not isinstance(state, dict):
        return state
    if state.keys() == {"added", "columns"}:
        return state | {"num_envs": 1}  # which gives the capacities that were the defaults
    if state.keys() == {"keys", "counts", "sizes"}:  # the entries were spread over hash tables
        keys, counts = np.asarray(state["keys"]), np.asarray(state["counts"])
        order = np.argsort(counts == 0, 1, kind="stable")
        return state | {
            "keys": np.take_along_axis(keys, order, 1),
            "counts": np.take_along_axis(counts, order, 1),
        }
    return {key: _memory(child) for key, child in state.items()}
