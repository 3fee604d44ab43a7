"""What each kernel gains in training: the time of a rollout and its update without it, over that with it.

    python benchmarks/kernels.py

One run alternates between the two, on one thread, in CPU seconds. Writes results/kernels.csv.
"""

import importlib
import time
from unittest import mock

import numpy as np
import tables

from offtrail.core.threads import computing
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

DOOR_KEY = "MiniGrid-DoorKey-8x8-v0"
SHORT = {"ppo": {"rollout": 16}}
JOBS = {
    "DoorKey-8x8": {"env": DOOR_KEY, "bonus": "noveld"} | SHORT,
    "DoorKey-8x8, ICM on espeholt": {"env": DOOR_KEY, "bonus": "icm", "reward": {"encoder_model": "espeholt"}}
    | SHORT,
    "DoorKey-8x8 from pictures": {
        "env": f"Pictures/{DOOR_KEY}",
        "bonus": "none",
        "task": {"num_envs": 32},
        "ppo": {"encoder": "patches", "features": 128, "rollout": 32, "minibatch": 1024, "epochs": 2},
    },
    "CartPole, DQN": {"env": "CartPole-v1", "agent": "dqn", "bonus": "none", "dqn": {"learning_starts": 200}},
}
# kernel: (its job, the function that chooses the fast version)
KERNELS = {
    "grid_linear": ("DoorKey-8x8", "kernels.grid_linear:runs_compiled"),
    "gru": ("DoorKey-8x8", "kernels.gru:runs_compiled"),
    "small_convolution": ("DoorKey-8x8, ICM on espeholt", "nets.convolutions:runs_compiled"),
    "patch_embedding": ("DoorKey-8x8 from pictures", "kernels.patch_embedding:runs_compiled"),
    "adam": ("CartPole, DQN", "kernels.adam:_direct_works"),
    "layers": ("CartPole, DQN", "nets.perceptron:runs_compiled"),
}
PAIRS = 12


def measure(kernel: str, job: str) -> dict:
    module, name = KERNELS[kernel][1].split(":")
    plain = mock.patch.object(importlib.import_module(f"offtrail.{module}"), name, lambda *_: False)  # noqa: PT008
    config = resolve(JOBS[job])
    task = build_task(config)
    loop = build_loop(config, task, task.make(config.task.num_envs, 0), 0)

    def seconds() -> float:
        began, steps = time.process_time(), loop.collector.steps + 256
        while loop.collector.steps < steps:
            loop.advance()
        return time.process_time() - began

    ratios = []
    for _ in range(1 + PAIRS):
        fast = seconds()
        with plain:
            ratios.append(seconds() / fast)
    quartiles = np.percentile(ratios[1:], [50, 25, 75]).round(2).tolist()
    return dict(zip(("ratio", "lower_quartile", "upper_quartile"), quartiles, strict=True))


if __name__ == "__main__":
    with computing(1):
        tables.fill("kernels", [{"kernel": name, "job": job} for name, (job, _) in KERNELS.items()], measure)
