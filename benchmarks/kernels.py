"""What each piece of speed code gains: the time of a whole job with its plain version, over that with it.

    python benchmarks/kernels.py

A job is a stretch of training, or a rollout of `reward_speed.py` with its update. Two copies of it take
turns, on one thread, in CPU seconds. Adds the rows that results/kernels.csv lacks.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import reward_speed
import tables
import torch
import training_loop
from arithmetic import seconds

from offtrail import rewards
from offtrail.core.threads import computing
from offtrail.core.transitions import Step
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.kernels import episodes, neighbours
from offtrail.rewards.batch import Batch, States, StateTable
from offtrail.rewards.memories import Bank, Counts, Ellipsoid, tiles
from offtrail.rewards.networks import StateEncoder

PAIRS = 7
Job = Callable[[], object]


def training(env: str, seed: int, warm_up: int = 1, **settings: Any) -> Job:
    loop = training_loop.build(seed, env=env, **settings)
    training_loop.advance(loop, warm_up)
    return partial(training_loop.advance, loop, 256)


def rollouts(workload: str, seed: int) -> tuple[Any, list[reward_speed.Rollout]]:
    """Those of `reward_speed.py`, but at most 32 steps long."""
    env, steps, num_envs, *_ = reward_speed.WORKLOADS[workload]
    collect = partial(reward_speed.collect, env) if env else reward_speed.random_walks
    spaces, collected = collect(min(steps, 32), num_envs, 4, seed)
    return spaces, [reward_speed.as_tensors(rollout, "cpu") for rollout in collected]


def rewarding(method: str, workload: str, seed: int) -> Job:
    (spaces, data), (*_, encoder, size, _) = rollouts(workload, seed), reward_speed.WORKLOADS[workload]
    options = {"encoder_model": encoder, "batch_size": size or "auto"}
    options = {name: value for name, value in options.items() if hasattr(rewards.METHODS[method], name)}
    reward = rewards.make(method, reward_speed.Described(spaces, data[0]), seed=seed, **options)
    upcoming = iter(data * PAIRS)
    return lambda: reward_speed.feed(reward, next(upcoming))


def wrapping(seed: int) -> Job:
    env = gym.make("MountainCar-v0")
    env = IntrinsicReward(gym.wrappers.Autoreset(env), rewards.Frontier(env, seed=seed))
    env.reset(seed=seed)
    return lambda: [env.step(step % 3) for step in range(256)]


REPLAY = {"bonus": "none", "search": {"enabled": False}, "warm_up": 2000}
JOBS: dict[str, Callable[[int], Job]] = {
    "MultiRoom-N12-S10": partial(training, "MiniGrid-MultiRoom-N12-S10-v0"),
    "DoorKey-8x8 from pictures": partial(training, "Pictures/MiniGrid-DoorKey-8x8-v0", ppo={"rollout": 32}),
    "MinAtar Breakout": partial(training, "real_envs:MinAtarBreakout-v0"),
    "CartPole, DQN": partial(training, "CartPole-v1", agent="dqn", **REPLAY),
    "Pendulum, SAC": partial(training, "Pendulum-v1", agent="sac", **REPLAY),
    "Maze C, Q with PotER": partial(training, "Maze-C-v0", agent="q", poter=True),
    "MountainCar in a wrapper": wrapping,
}


def never(*_: Any) -> bool:
    return False


def tensors(*values: Any) -> list[Any]:
    return [torch.from_numpy(value) if isinstance(value, np.ndarray) else value for value in values]


def on_tensors(method: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    """A memory's method as a GPU runs it, for a batch with no filler rows."""

    def plain(memory: Any, batch: Batch, *args: Any) -> np.ndarray:
        table = StateTable(*tensors(batch.observations.table.rows, batch.observations.table.keys))
        before, after = (
            States(table, *tensors(x.index)) for x in (batch.observations, batch.next_observations)
        )
        packed = Step(*tensors(*batch.packed))
        moved = {"packed": packed, "valid": packed.valid.ravel(), "starts": torch.from_numpy(batch.starts)}
        batch = replace(batch, observations=before, next_observations=after, **moved)
        return method(memory, batch, *tensors(*args)).numpy()

    return plain


def plain_number(valid: np.ndarray, *args: Any) -> tuple[np.ndarray, np.ndarray, int]:
    starts, episode, begun = episodes.plain_number(*tensors(valid, *args))
    return starts.numpy()[valid], episode.numpy()[valid], int(begun)


def plain_affine(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, relu: bool, _: bool) -> np.ndarray:
    y = x @ weight.T
    y += bias
    return np.maximum(y, 0, out=y) if relu else y


BY_NUMPY = {
    "kernels.layers.affine": plain_affine,
    "kernels.layers.affine_gradients": lambda grad, x, _: (grad.T @ x, grad.sum(0)),
    "kernels.layers.input_gradient": lambda grad, weight, _: grad @ weight,
}
# The speed code, its job, and what takes its place. "rnd on atari" is a method and a workload.
CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("grid_linear", "MultiRoom-N12-S10", {"kernels.grid_linear.runs_compiled": never}),
    ("linear", "MultiRoom-N12-S10", {"kernels.linear.prefers_onednn": never}),
    ("linear", "rnd on vectors", {"kernels.linear.prefers_onednn": never}),
    ("patch_embedding", "DoorKey-8x8 from pictures", {"kernels.patch_embedding.runs_compiled": never}),
    ("plane_linear", "MinAtar Breakout", {"kernels.plane_linear.runs_compiled": never}),
    ("Muon in bfloat16", "MultiRoom-N12-S10", {"nets.muon.has_bfloat16": never}),
    ("Muon in bfloat16", "DoorKey-8x8 from pictures", {"nets.muon.has_bfloat16": never}),
    ("Muon in bfloat16", "MinAtar Breakout", {"nets.muon.has_bfloat16": never}),
    ("the compiled maze", "Maze C, Q with PotER", {"loops.tabular.TabularLoop.compiled": property(never)}),
    ("layers", "CartPole, DQN", {"nets.perceptron.runs_compiled": never}),
    ("products", "Pendulum, SAC", BY_NUMPY),
    ("small_convolution", "rnd on minigrid", {"nets.convolutions.runs_compiled": never}),
    (
        "pixels",
        "rnd on atari",
        {"kernels.pixels.runs_compiled": never, "nets.inputs.byte_moments": lambda x: (x.mean(0), x.var(0))},
    ),
    ("differences", "etd on minigrid", {"kernels.differences.runs_compiled": never}),
    ("ellipsoids", "e3b on minigrid", {"rewards.memories.Ellipsoid.visit": on_tensors(Ellipsoid.visit)}),
    ("episodic_neighbours", "ngu on minigrid", {"rewards.memories.Bank.nearest": on_tensors(Bank.nearest)}),
    (
        "neighbours",
        "re3 on minigrid",
        {"rewards.methods.re3.nearest": lambda *args: neighbours.plain_nearest(*tensors(*args)).numpy()},
    ),
    ("counting", "count on minigrid", {"rewards.memories.Counts.visit": on_tensors(Counts.visit)}),
    ("episodes", "MountainCar in a wrapper", {"rewards.reading.episodes.number": plain_number}),
    ("tiles", "MountainCar in a wrapper", {"rewards.memories.tiles.find_cells": tiles.plain_cells}),
    ("one step", "MountainCar in a wrapper", {"integrations.stream.bonus_of_one_step": lambda *_: None}),
    ("frozen outputs kept", "rnd on atari", {"rewards.networks.StateEncoder._remembered": StateEncoder._run}),
    (
        "minibatches in runs",
        "icm on minigrid",
        {"rewards.minibatches._in_runs": lambda _, places, rng: rng.permutation(len(places))},
    ),
]


@tables.median_over_seeds
def measure(kernel: str, job: str, seed: int) -> dict:
    plain = next(case[2] for case in CASES if case[:2] == (kernel, job))
    make = JOBS.get(job) or partial(rewarding, *job.split(" on "))

    def patched(work: Job, patches: dict[str, Any]) -> float:
        with ExitStack() as stack:
            for name, replacement in patches.items():
                stack.enter_context(
                    mock.patch(f"offtrail.{name}", replacement, create=name.endswith(".compiled"))
                )
            return seconds(work)

    slow, fast = make(seed), make(seed)
    ratios = [patched(slow, plain) / seconds(fast) for _ in range(1 + PAIRS)]
    quartiles = np.percentile(ratios[1:], [50, 25, 75]).round(2).tolist()
    return dict(zip(("ratio", "lower_quartile", "upper_quartile"), quartiles, strict=True))


if __name__ == "__main__":
    with computing(1):
        tables.fill("kernels", [{"kernel": kernel, "job": job} for kernel, job, _ in CASES], measure)
