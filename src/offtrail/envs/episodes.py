"""Adding up each env's open episode, and summarising the finished ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offtrail.core.arrays import own_info
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.envs import success
from offtrail.envs.task import Episode, Task

Outcome = dict[str, Any]  # "env", "score", "length", "success", "rewarded" (any positive reward) and "extras"


class EpisodeTally(Stateful):
    """Follows the steps of a vector env and reports each episode as it ends.

    Attributes:
        scores: The returns of the open episodes so far.
        success_rule: The key of `info` that has reported success, and the step at which it counts.
    """

    saved = state_keys("scores", lengths="_lengths", best_rewards="_bests", reached="_reached")

    def __init__(self, num_envs: int, task: Task | None) -> None:
        self._task = task or Task("", {})
        self.scores, self._bests = np.zeros(num_envs), np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._reached = np.zeros(num_envs, bool)
        self.success_rule: tuple[str, str] | None = None

    def add(self, step: Step, info: Mapping[str, Any]) -> list[Outcome]:
        self.scores += step.rewards
        self._lengths += step.valid
        ended = step.ends.nonzero()[0]
        last = info.get("final_info", info)
        outcomes = [self.outcome(int(i), step, last) for i in ended]
        if (reached := success.reached(self._task, info)) is not None:
            self._reached |= reached & step.valid  # envs that ended, and may show a reset's info, are cleared
        if (outcomes or not self.success_rule) and self._task.success_return is None:
            self.success_rule = success.rule(self._task, last) or self.success_rule
        np.maximum(self._bests, step.rewards, out=self._bests)
        if outcomes:
            self.clear(ended)
        return outcomes

    def clear(self, envs: np.ndarray) -> None:
        """Forget the open episodes of these envs, given as a mask or as indices."""
        self.scores[envs] = self._lengths[envs] = self._bests[envs] = self._reached[envs] = 0

    def count_older(self, length: int) -> int:
        """How many open episodes have had at least `length` steps."""
        return int(np.count_nonzero(self._lengths >= length))

    def outcome(self, i: int, step: Step, info: Mapping[str, Any]) -> Outcome:
        """The outcome of env i's episode, were it to end with `step`."""
        episode = Episode(
            score=float(self.scores[i]),
            length=int(self._lengths[i]),
            terminated=bool(step.terminateds[i]),
            last_reward=float(step.rewards[i]),
            info=own_info(info, i),
        )
        extras = self._task.extras(episode)
        return {
            "env": i,
            "score": episode.score,
            "length": episode.length,
            "success": success.succeeded(self._task, episode, bool(self._reached[i])),
            "rewarded": max(float(self._bests[i]), episode.last_reward) > 0,
            "extras": {name: float(value) for name, value in extras.items()},
        }


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Mean return, length and extras, and the success rate; None for what is not known."""
    judged = any(outcome["success"] is not None for outcome in outcomes)
    columns = {
        "mean_return": [outcome["score"] for outcome in outcomes],
        "success_rate": [bool(outcome["success"]) for outcome in outcomes if judged],
        "mean_length": [outcome["length"] for outcome in outcomes],
    }
    for name in outcomes[-1]["extras"] if outcomes else ():
        columns[f"task/{name}"] = [o["extras"][name] for o in outcomes if name in o["extras"]]
    return {key: float(np.mean(values)) if values else None for key, values in columns.items()}
