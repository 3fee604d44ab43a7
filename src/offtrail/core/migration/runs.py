"""Formats 1 and 2 of the runner's record, the open episodes, summaries and configs."""

from typing import Any

import numpy as np

State = dict[str, Any]

# Settings that format 2 did not have, with the values under which a run is what it was then.
_ADDED = {
    "dqn.gap": 0.0,
    "sac.lazy_critics": False,
    "her": False,
    "task.success_at": "auto",
    "ppo.keep_best": False,
    "a2c.keep_best": False,
    "ppo.window": 0,
    "a2c.window": 0,
    "dqn.temperature": 0.0,
    "dqn.heading": False,
    "sac.heading": False,
    "sac.action_scale": 1.0,
    "search.stall": "none",
    "search.step_cost": 0.0,
}


def without_added(settings: State) -> State:
    """Settings by their dotted names, as a run of any format has them if it does the same."""
    return {key: value for key, value in settings.items() if (key, value) not in _ADDED.items()}


def upgrade_config(table: State) -> State:
    """A run's config without the settings that no longer exist."""
    for section, key in (("search", "clone_updates"), ("ppo", "imitate_after"), ("a2c", "imitate_after")):
        if isinstance(table.get(section), dict):
            table[section].pop(key, None)
    return table


def upgrade_summary(summary: State) -> State:
    """A summary with None, 0 or nothing for the figures that its format did not record."""
    if summary["format"] > 2 or "kind" in summary:
        return summary
    unknown = dict.fromkeys(["stopped_by", "return_interval", "success_interval", "target"])
    return unknown | {"cut_episodes": 0, "diagnosis": [], "renders": False} | summary


def from_format_2(checkpoint: State) -> None:
    """A search had a runner of its own. Training kept no best policy, and did not charge its checks."""
    if "search" in checkpoint:
        rows, seconds = checkpoint.pop("rows"), checkpoint.pop("seconds")
        checkpoint["record"] = {
            "rows": rows,
            "logged_steps": checkpoint["search"]["steps"],
            "seconds": seconds,
        }
        return
    record, collector = checkpoint["record"], checkpoint["loop"]["collector"]
    checkpoint["policy"] = None
    record["best"] = {"weights": None, "score": [-np.inf], "step": 0, "tried_at": 0, "won_at": -1, "spent": 0}
    record["evaluator"] |= {"spent": 0, "dearest": 0}
    collector["masks_optional"] = not collector["masked"]
    if tally := collector.get("tally"):
        tally["reached"] = np.zeros(len(tally["scores"]), bool)
        collector.setdefault("masks", None)
        collector.setdefault("counted", np.ones(len(tally["scores"]), bool))


def from_format_1(checkpoint: State) -> None:
    record, collector = checkpoint["record"], checkpoint["loop"]["collector"]
    del record["evaluation"]  # it may be that of the check that stopped the run
    record["evaluator"] = {"checks": 0, "next_check": record.pop("next_check")}
    if tally := collector.get("tally"):
        collector["tally"] = {
            "scores": tally["_scores"],
            "lengths": tally["_lengths"],
            "best_rewards": tally["_bests"],
        }
    for outcome in checkpoint["loop"]["collector"]["recent"]:
        outcome["rewarded"] = outcome.pop("paid", False)
