"""The contents of `best.json` and `crash.json`: a seed and actions, and how to replay them."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.imports import FROM_PYTHON
from offtrail.envs.restoring import EnvCrash, make_restorer
from offtrail.envs.task import Task
from offtrail.search.paths import Path
from offtrail.search.walks import Walk

_REPLAY = (
    "import json, numpy, offtrail",
    "path = json.load(open('{name}'))",
    "envs = offtrail.envs.make({env}, 1, **path['options'])",
    "envs.reset(seed=path['seed'])",
    "rewards = [envs.step(action[None])[1][0] for action in numpy.array(path['actions'], path['dtype'])]",
)


def best_json(task: Task, codec: ActionCodec, path: Path) -> str:
    facts = {"return": path.score, "length": len(path), "success": path.success, "ended": path.ended}
    return _json("best.json", task, codec, path.seed, path.actions, facts)


def crash_json(task: Task, codec: ActionCodec, crash: EnvCrash) -> str:
    """Tries the crash again in a new env, to find the action at which it comes. Close the search first."""
    again = None
    for actions in crash.paths.values():
        with suppress(Exception):  # the env may no longer open, and the record is worth having untried
            again = again or _reproduce(task, crash, actions)
    found = again or crash
    facts = {"error": str(found), "reproduced": again is not None, "traceback": found.traceback}
    return _json("crash.json", task, codec, crash.seed, next(iter(found.paths.values())), facts)


def _reproduce(task: Task, crash: EnvCrash, actions: np.ndarray) -> EnvCrash | None:
    count = 1 if crash.traceback else 2  # an env that ends its process needs a worker
    restorer = make_restorer(task, lambda _: count, count)
    with task.closing(restorer.envs):
        try:
            walk = Walk(restorer, crash.seed)
            for action in actions[:, None]:
                if not walk.ended:
                    walk.step(action)
        except EnvCrash as again:
            return again
    return None


def _json(
    name: str, task: Task, codec: ActionCodec, seed: int, rows: np.ndarray, facts: dict[str, Any]
) -> str:
    env = "make_env" if task.id.startswith(FROM_PYTHON) else "path['env']"
    actions = codec.unpack(rows.astype(codec.dtype))
    replay = "; ".join(_REPLAY).format(name=name, env=env)
    record = {"env": task.id, "options": task.options, "seed": seed} | facts
    record |= {"replay": replay, "dtype": actions.dtype.name, "actions": actions.tolist()}
    return json.dumps(record, default=str) + "\n"
