"""The state of a bonus's weight."""

import math
from typing import Any

import numpy as np


def weight_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Keeps the steps, the sizes of the task's rewards, and how far the weight had yielded to them.

    Format 1 has no returns or visit counts, so those start empty. If no episode had paid or been punished,
    the task's costs are judged anew, as at the start of a run.
    """
    steps, judged, recent = old["steps"], old["_verdicts"], old["_rewards"]
    moments = {"count": 0.0, "mean": 0.0, "var": 0.0}
    task = {
        "steps": steps,
        "largest": old["_prize"],
        "magnitude": old["_peak"],
        "absolute_sum": abs(float(recent["mean"])) * steps,
        "rewarded": old["_rewarded"],
        "record_step": steps if judged else 0,
        "large_rewards": judged,
        "returns": moments,
        "return_scale": 0.0,
        "best_return": -math.inf,
        "progress_step": steps,
        "open_returns": np.zeros(0),
        "open_lengths": np.zeros(0),
    }
    cost = {
        "rewards": moments,
        "changes": moments,
        "last": np.zeros((1, 0)),
        "ongoing": np.zeros((1, 0), bool),
    }
    rounds = {
        "coverage": {"counts": np.zeros(0, np.float32)},
        "cost": cost,
        "rows": steps if judged else 0,
        "bar": math.inf,
    } | dict.fromkeys(["strength", "better", "news_step", "known", "effort_steps", "rate"], 0.0)
    automatic = {"task": task, "rounds": rounds, "backlog": {"held": []}, "unrewarded": 0.1}
    return {"steps": steps, "automatic": automatic}
