"""Demonstrations: reading them, and checking that they replay."""

import json
import math
import os
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.tables import read_text
from offtrail.envs.restoring import EnvCrash, Restorer
from offtrail.envs.task import Task
from offtrail.search.paths import Path
from offtrail.search.walks import Walk, succeeded

FORM = 'Give a search\'s folder, or a JSON file such as {"seed": 0, "actions": [2, 0, 1]}.'


def read_demo(name: str, task: Task, restorer: Restorer) -> Path:
    """The path in a search's folder or a JSON file. Raises `InputError` unless it replays."""
    try:
        record = _read(os.path.expanduser(name))
        actions = restorer.action_codec.pack(record["actions"], (len(record["actions"]),))
        return _replay(task, restorer, record, actions)
    except InputError as error:
        raise InputError(f"The demonstration {name} cannot be used. {error}") from None


def _read(name: str) -> dict[str, Any]:
    text = read_text(os.path.join(name, "best.json") if os.path.isdir(name) else name)
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}. {FORM}") from None
    record = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    if type(record.get("seed")) is not int or not 0 <= record["seed"] < 2**63:
        raise InputError(f'It needs a "seed": the whole number that reset was given. {FORM}')
    if not (isinstance(record.get("actions"), list) and record["actions"]):
        raise InputError(f'It needs "actions": a list with one for each step. {FORM}')
    return record


def _replay(task: Task, restorer: Restorer, record: dict[str, Any], actions: np.ndarray) -> Path:
    def failure(what: str) -> InputError:
        return InputError(
            f"It does not replay: at step {len(rewards) + 1:,} of {len(actions):,}, {what}. It must come "
            f"from this env with these options, after reset(seed={record['seed']})."
        )

    rewards, success = list[float](), None
    try:
        walk = Walk(restorer, record["seed"])
        for t, action in enumerate(actions[:, None], 1):
            if not walk.allows(action):
                raise failure("the action is illegal")
            reward = float(walk.step(action).rewards[0])
            if walk.ended and t < len(actions):
                raise failure("the episode ends")
            success = success or succeeded(task, walk.last, 0, walk.score, t)
            if t == len(actions) and (fault := _shortfall(record, walk, success, [*rewards, reward])):
                raise failure(fault)
            rewards.append(reward)
    except EnvCrash as crash:
        raise failure(f"the env raises {crash}") from None
    return Path(record["seed"], actions, np.array(rewards), success, walk.ended)


def _shortfall(record: dict[str, Any], walk: Walk, success: bool | None, rewards: list[float]) -> str:
    """How a whole replay falls short of what its file says, or of anything to learn."""
    stated = record.get("return")
    if isinstance(stated, int | float) and not math.isclose(walk.score, stated, rel_tol=1e-4, abs_tol=1e-6):
        return f"the return is {walk.score:.6g}, where the file says {stated:.6g}"
    if success or max(rewards) > 0 or (success is None and walk.last.terminateds[0]):
        return ""
    return "it has reached no success and no reward"
