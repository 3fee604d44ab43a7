"""Transitions per CPU second of the eight rewards, beside RLeXplore's in the same run.

    pip install --no-deps --target .peers rllte-core==1.0.1 termcolor nvidia-ml-py
    PYTHONPATH=.peers python benchmarks/reward_speed.py

Both get the same random-policy rollouts, encoder, minibatch size (256) and samples to train on (all, once),
and are timed over `watch` for every step, then `compute` with its update. It takes about four minutes and
writes results/reward_speed.csv. With --device cuda it times wall seconds and writes reward_speed_cuda.csv.

A method's arithmetic limit is the time that the matrix products and convolutions which it runs would take
at the rate of one large float32 product.
"""

import argparse
import importlib.util
import statistics
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import tables
import torch
from arithmetic import count_flops, peak_flops, seconds

import offtrail
from offtrail import rewards

METHODS = ["ICM", "RND", "Disagreement", "NGU", "PseudoCounts", "RIDE", "RE3", "E3B"]
WORKLOADS = {  # the env, steps, envs, the encoder, and how many rollouts are timed after the first
    "minigrid": ("MiniGrid-DoorKey-16x16-v0", 32, 256, "espeholt", 3),
    "atari": ("ALE/MontezumaRevenge-v5", 128, 8, "mnih", 2),
}
FIELDS = ("observations", "actions", "rewards", "terminateds", "truncateds", "next_observations")
Rollout = dict[str, torch.Tensor]


def collect(
    env: str, steps: int, num_envs: int, count: int
) -> tuple[offtrail.Spaces, list[offtrail.Transitions]]:
    """The env's spaces, and `count` consecutive rollouts of random actions."""
    collector, rng = (
        offtrail.envs.Collector(offtrail.envs.make(env, num_envs), seed=0),
        np.random.default_rng(0),
    )
    sample, rollouts = collector.maker.action_codec.sample, []
    for _ in range(count):
        rollout = offtrail.envs.Step.stack([collector.step(sample(num_envs, rng)) for _ in range(steps)])
        rollouts.append(collector.maker.transitions(rollout))
    collector.envs.close()
    return collector.spaces, rollouts


def as_tensors(rollout: offtrail.Transitions, device: str) -> Rollout:
    """Channels first, as RLeXplore needs them."""
    tensors = {name: torch.tensor(getattr(rollout, name), device=device) for name in FIELDS}
    for name in ("observations", "next_observations"):
        if tensors[name].shape[-1] == 3:
            tensors[name] = tensors[name].movedim(-1, 2).contiguous()
    return tensors | {"rewards": tensors["rewards"].float()}


class Recorded(gym.vector.VectorEnv):
    """RLeXplore steps its env to start its statistics, which is not timed. This one replays a rollout."""

    def __init__(self, spaces: offtrail.Spaces, rollout: Rollout) -> None:
        self.frames, self.steps = rollout["next_observations"].cpu(), 0
        self.num_envs = self.frames.shape[1]
        self.single_observation_space = gym.spaces.Box(0, 255, self.frames.shape[2:], np.uint8)
        self.single_action_space = spaces.action_space

    def reset(self, **_: Any) -> tuple[torch.Tensor, dict[str, Any]]:
        return self.frames[0], {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        self.steps += 1
        return self.frames[self.steps % len(self.frames)].float(), None, None, None, {}


def feed(reward: Any, rollout: Rollout) -> None:
    for step in zip(*rollout.values(), strict=True):
        reward.watch(*step)
    reward.compute(rollout)


def rate(reward: Any, rollouts: list[Rollout], device: str) -> float:
    """Transitions a second over all rollouts but the first."""
    times = [seconds(lambda rollout=rollout: feed(reward, rollout), device) for rollout in rollouts]
    return rollouts[0]["rewards"].numel() / statistics.mean(times[1:])


def compare(workload: str, methods: list[str], device: str, peer: Any) -> list[dict[str, Any]]:
    env, steps, num_envs, encoder, timed = WORKLOADS[workload]
    spaces, collected = collect(env, steps, num_envs, 2 + timed)
    *rollouts, counted = (as_tensors(rollout, device) for rollout in collected)
    rows = []
    for method in methods:
        envs = Recorded(spaces, counted)
        options = {"device": device, "encoder_model": encoder}
        options |= {"ensemble_size": 4} if method == "Disagreement" else {}  # RLeXplore's default
        reward = getattr(rewards, method)(envs, seed=0, **options)
        ours = rate(reward, rollouts, device)
        limit = steps * num_envs * peak_flops(device) / count_flops(partial(reward.compute, counted))
        row = {
            "workload": workload,
            "method": method,
            "offtrail": round(ours),
            "share_of_limit": round(ours / limit, 2),
        }
        if peer is not None:
            floats = [
                {name: x if name == "actions" else x.float() for name, x in each.items()} for each in rollouts
            ]
            other = getattr(peer, method)(envs, **options)
            other.mrs = 5.0  # its NGU takes this keyword, but fails for not keeping it
            theirs = rate(other, floats, device)
            row |= {"rlexplore": round(theirs), "ratio": round(ours / theirs, 2)}
        print(row, flush=True)
        rows.append(row)
    if peer is not None:
        mean = statistics.geometric_mean(row["ratio"] for row in rows)
        rows.append({"workload": workload, "method": "geometric mean", "ratio": round(mean, 2)})
        print(rows[-1])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    peer = importlib.import_module("rllte.xplore.reward") if importlib.util.find_spec("rllte") else None
    rows = [row for workload in args.workloads for row in compare(workload, args.methods, args.device, peer)]
    if peer is None or args.methods != METHODS or args.workloads != list(WORKLOADS):
        print("The table is written only for a whole run beside RLeXplore.")
    else:
        tables.write("reward_speed" if args.device == "cpu" else "reward_speed_cuda", rows)
