"""Format 1 of the runner's record and the open episodes."""

from typing import Any


def from_format_1(checkpoint: dict[str, Any]) -> None:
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
