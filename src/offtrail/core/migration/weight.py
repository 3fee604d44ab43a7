"""Formats 1 and 2 of the state of a bonus's weight. The sizes of the task's rewards carry over."""

from typing import Any

State = dict[str, Any]


def weight_from_format_1(old: State) -> State:
    automatic = _automatic(old["_prize"], old["_peak"], old["_verdicts"], unrewarded=0.1)
    return {"steps": old["steps"], "automatic": automatic}


def weight_from_format_2(old: State) -> State:
    """A round of exploration that was under way is not kept."""
    task, unrewarded = old["automatic"]["task"], old["automatic"]["unrewarded"]
    return old | {
        "automatic": _automatic(task["largest"], task["magnitude"], task["large_rewards"], unrewarded)
    }


def _automatic(largest: float, magnitude: float, large_rewards: int, unrewarded: float) -> State:
    """The task's costs are judged anew, as at the start of a run."""
    sizes = {"largest": float(largest), "penalty": float(magnitude), "large_rewards": int(large_rewards)}
    return sizes | {
        "unrewarded": unrewarded,
        "cost": 0.0,
        "steps": 0,
        "first": [],
        "cells": [],
        "grew_at": 0,
        "known": 0,
    }
