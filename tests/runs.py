"""Short runs, and what they left behind."""

import numpy as np
import torch

import offtrail
from offtrail.core.tables import merge
from offtrail.envs import find_task
from offtrail.experiments.building import build_loop
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.config.resolve import resolve
from offtrail.loops.strategies.paths.finder import PathFinder

NETWORK = {"features": 16, "hidden": 16}
REPLAY = NETWORK | {"learning_starts": 64, "batch_size": 16, "buffer_size": 300, "train_every": 2}
TINY = {
    "steps": 256,
    "task": {"num_envs": 4},
    "log": {"eval_episodes": 0, "tensorboard": False, "every": 64},
    "ppo": NETWORK | {"rollout": 16, "minibatch": 32, "epochs": 1},
    "a2c": NETWORK | {"rollout": 8},
    "dqn": REPLAY | {"target_every": 5},
    "sac": REPLAY,
}


def tiny_run(env, out, **settings):
    return offtrail.train(env, out=out, progress=False, **merge(TINY, settings))


def loop_along(env, path, agent="ppo", learner=None, **search):
    """A loop that searches. If it is given a path, it learns from that, and by default searches no more."""
    task, search = find_task(env), {"enabled": True} | ({"later_share": 0} if path else {}) | search
    settings = {"env": task.id, "bonus": "none", "agent": agent, agent: learner or {}, "search": search}
    loop = build_loop(resolve(settings, task), task, task.make(8, 0), 0)
    (finder := loop.find(PathFinder)).open([])
    if path:
        finder.load_state_dict(finder.state_dict() | {"pending": [path.to_state()]})
        finder.prepare()
    return loop


def leaves(state):
    if isinstance(state, dict):
        return [leaf for key in sorted(state, key=str) for leaf in leaves(state[key])]
    if isinstance(state, list | tuple):
        return [leaf for item in state for leaf in leaves(item)]
    return [np.asarray(state, float).ravel()] if isinstance(state, torch.Tensor | np.ndarray) else []


def weights(folder, part="agent"):
    """Every number that the agent holds."""
    return np.concatenate(leaves(read_checkpoint(folder / "checkpoint.pt")["loop"][part]))
