"""Whether an episode succeeded: the one rule for training, evaluation and search."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offtrail.envs.task import Episode, Task

# The keys of `info` that report success, the deciding one first, and the step at which each counts.
CONVENTIONS = {"is_success": "last", "success": "any"}


def rule(task: Task, info: Mapping[str, Any]) -> tuple[str, str] | None:
    """The key of this info that decides success, and whether it counts at "any" step or at the "last"."""
    key = next((key for key in CONVENTIONS if key in info), None)
    return None if key is None else (key, "any" if key in _at_any_step(task) else "last")


def reached(task: Task, info: Mapping[str, Any]) -> np.ndarray | None:
    """The envs whose info, from a vector step, has a true flag that counts at any step. None without one."""
    for key in _at_any_step(task):
        if isinstance(flags := info.get(key), np.ndarray) and flags.ndim:
            return np.asarray(flags.astype(bool).reshape(len(flags), -1).all(1) & info.get(f"_{key}", True))
    return None


def succeeded(task: Task, episode: Episode, earlier: bool = False) -> bool | None:
    """Whether an episode solved the task, or None if nothing defines that.

    `earlier` says whether `reached` held at any of its steps.
    """
    if task.success_return is not None:
        return episode.score >= task.success_return
    if earlier:
        flags = [key for key in _at_any_step(task) if key in episode.info] or _at_any_step(task)[-1:]
        episode = replace(episode, info={**episode.info, **dict.fromkeys(flags, True)})
    return None if (success := task.success(episode)) is None else bool(success)


def _at_any_step(task: Task) -> list[str]:
    chosen = task.success_at
    return [key for key, step in CONVENTIONS.items() if (step if chosen == "auto" else chosen) == "any"]
