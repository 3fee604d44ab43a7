"""Formats 1 and 2 of the state of a bonus's weight. The sizes of the task's rewards carry over."""

from typing import Any

State = dict[str, Any]


def weight_from_format_1(old: State) -> State:
    """As much of format 2 as the next step reads."""
    task = {"largest": old["_prize"], "magnitude": old["_peak"], "large_rewards": old["_verdicts"]}
    return {"steps": old["steps"], "automatic": {"task": task, "unrewarded": 0.1}}


def weight_from_format_2(old: State) -> State:
    """A round of exploration that was under way is not kept. Costs are judged anew, as at a run's start."""
    task = old["automatic"]["task"]
    kept = {"largest": float(task["largest"]), "penalty": float(task["magnitude"])}
    kept |= {"large_rewards": int(task["large_rewards"]), "unrewarded": old["automatic"]["unrewarded"]}
    fresh = {"cost": 0.0, "steps": 0, "first": [], "cells": [], "grew_at": 0, "known": 0}
    return old | {"automatic": kept | fresh}
