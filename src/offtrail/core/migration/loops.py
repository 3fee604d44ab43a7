"""Formats 1 and 2 of the loops, agents and strategies."""

from typing import Any

import numpy as np

from offtrail.core.state import FRESH

State = dict[str, Any]

_RENAMED = {
    "_boost": "entropy_boost",
    "_states": "hidden_states",
    "_scale": "reward_scale",
    "_rounds": "vector_steps",
}


def from_format_2(checkpoint: State) -> None:
    """Coverage was a strategy, replay held no steps of a search, and SAC used all its critics at once."""
    if (loop := checkpoint.get("loop")) is None:
        return
    loop["coverage"] = {"coverage": FRESH} | loop["strategies"].pop("coverage")
    loop["progress"] = FRESH
    if (overlap := loop.setdefault("overlap", None)) and (pending := overlap["pending"]):
        nothing = np.zeros_like(pending["forced"])
        pending["notes"] |= {"succeeded": nothing, "timed_out": nothing}
    if "buffer" in loop:
        loop |= dict.fromkeys(["owed", "largest_reward", "turns", "behaviour"], FRESH)
        if "critics" in loop["agent"]:
            loop["agent"]["lazy"] = False


def from_format_1(checkpoint: State) -> None:
    """Keys were the names of private attributes, and the strategies were attributes of the loop."""
    loop = checkpoint["loop"]
    loop["metric_sums"], loop["metric_counts"] = loop.pop("_sums"), loop.pop("_counts")
    parts = {name: loop.pop(name, None) for name in ("visits", "dares", "imitation")}
    loop["strategies"] = strategies = {name: state for name, state in parts.items() if state is not None}
    strategies["coverage"] = {"recording": False}  # what came before is not known
    imitation = strategies.get("imitation", {})
    if imitation:
        columns = imitation["store"]["columns"]
        columns["hidden_states"] = columns.pop("states")
        imitation["penalised"] = "dares" in strategies
    nested = [loop.get("_scale"), loop.get("_priorities"), imitation.get("_priorities")]
    for state in (*nested, *strategies.values(), loop["agent"], loop):
        for key in [key for key in state or () if key.startswith("_")]:
            state[_RENAMED.get(key, key[1:])] = state.pop(key)
