"""Transitions per CPU second of the eight rewards, beside RLeXplore's in the same run.

    pip install --no-deps --target .peers rllte-core==1.0.1 termcolor nvidia-ml-py
    PYTHONPATH=.peers python benchmarks/reward_speed.py

Both get the same rollouts and encoder, and are timed over `watch` for every step, then `compute` with its
update. It takes about twenty minutes and writes the medians of three seeds to results/reward_speed.csv. With
--device cuda it times wall seconds and writes reward_speed_cuda.csv.

`minigrid` and `atari` are rollouts of a random policy, and both libraries train once on every sample, in
minibatches of 256. `vectors` is made up, in the shape of a legged robot's: random walks of 48 floats in 4,096
envs. There each has its defaults, under which offtrail trains on a quarter of the samples. `all_samples` is
the ratio when it trains on them all, and `time_over_plain` compares RND with a few lines of plain PyTorch.

A method's arithmetic limit is the time that the matrix products and convolutions which it runs would take
at the rate of one large float32 product.
"""

import argparse
import importlib.util
import itertools
import statistics
from functools import cache, partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import tables
import torch
from arithmetic import count_flops, peak_flops, seconds
from torch import nn

import offtrail
from offtrail import rewards

METHODS = ["ICM", "RND", "Disagreement", "NGU", "PseudoCounts", "RIDE", "RE3", "E3B"]
# The env, steps, envs, the encoder, the minibatch, and how many rollouts are timed after the first.
WORKLOADS = {
    "minigrid": ("MiniGrid-DoorKey-16x16-v0", 32, 256, "espeholt", 256, 3),
    "atari": ("ALE/MontezumaRevenge-v5", 128, 8, "mnih", 256, 2),
    "vectors": (None, 24, 4096, "mnih", None, 1),
}
FIELDS = ("observations", "actions", "rewards", "terminateds", "truncateds", "next_observations")
COLUMNS = (
    "workload",
    "method",
    "offtrail",
    "share_of_limit",
    "rlexplore",
    "ratio",
    "all_samples",
    "time_over_plain",
)
Rollout = dict[str, torch.Tensor]


@cache
def collect(
    env: str, steps: int, num_envs: int, count: int, seed: int
) -> tuple[offtrail.Spaces, list[offtrail.Transitions]]:
    """The env's spaces, and `count` consecutive rollouts of random actions."""
    collector, rng = (
        offtrail.envs.Collector(offtrail.envs.make(env, num_envs), seed=seed),
        np.random.default_rng(seed),
    )
    sample, rollouts = collector.maker.action_codec.sample, []
    for _ in range(count):
        rollout = offtrail.envs.Step.stack([collector.step(sample(num_envs, rng)) for _ in range(steps)])
        rollouts.append(collector.maker.transitions(rollout))
    collector.envs.close()
    return collector.spaces, rollouts


def random_walks(
    steps: int, num_envs: int, count: int, seed: int
) -> tuple[offtrail.Spaces, list[offtrail.Transitions]]:
    """48 floats. No state comes twice, and an episode lasts 500 steps on average.

    The actions are discrete, as RLeXplore's inverse losses fail on continuous ones of several entries.
    """
    rng, lead = np.random.default_rng(seed), (steps, num_envs)
    states, rollouts = rng.standard_normal((1, num_envs, 48), np.float32), []
    for _ in range(count):
        moves = 0.1 * rng.standard_normal((*lead, 48), np.float32)
        states = np.concatenate([states[-1:], moves]).cumsum(0)
        actions, ends = rng.integers(12, size=lead), rng.random(lead) < 0.002
        rollouts.append(
            offtrail.Transitions(states[:-1], actions, rng.random(lead), ends, ends & False, states[1:])
        )
    return offtrail.Spaces(gym.spaces.Box(-np.inf, np.inf, (48,)), gym.spaces.Discrete(12)), rollouts


def as_tensors(rollout: offtrail.Transitions, device: str) -> Rollout:
    """Channels first, as RLeXplore needs them."""
    tensors = {name: torch.tensor(getattr(rollout, name), device=device) for name in FIELDS}
    for name in ("observations", "next_observations"):
        if tensors[name].shape[-1] == 3:
            tensors[name] = tensors[name].movedim(-1, 2).contiguous()
    return tensors | {"rewards": tensors["rewards"].float()}


class Described(gym.vector.VectorEnv):
    """The spaces of a rollout, as RLeXplore reads them."""

    def __init__(self, spaces: offtrail.Spaces, rollout: Rollout) -> None:
        _, self.num_envs, *shape = rollout["observations"].shape
        pictures = gym.spaces.Box(0, 255, shape, np.uint8)
        self.single_observation_space = pictures if len(shape) > 1 else spaces.observation_space
        self.single_action_space = spaces.action_space


class PlainRND:
    """The same networks and arithmetic as offtrail's RND on vectors, and nothing else."""

    def __init__(self, device: str) -> None:
        self.predictor, self.target = (
            nn.Sequential(nn.Linear(48, 256), nn.ReLU(), nn.Linear(256, 128)).to(device) for _ in range(2)
        )
        self.optimiser = torch.optim.Adam(self.predictor.parameters(), fused=True)
        self.target.requires_grad_(False)

    def watch(self, *step: torch.Tensor) -> None:
        pass

    def compute(self, rollout: Rollout) -> torch.Tensor:
        x = rollout["next_observations"].flatten(0, 1)
        x = ((x - x.mean(0)) / x.std(0)).clamp(-5, 5)
        with torch.no_grad():
            errors = (self.predictor(x) - self.target(x)).square().mean(1)
        for places in torch.randperm(len(x), device=x.device)[: len(x) // 4].split(4096):
            self.optimiser.zero_grad()
            (self.predictor(x[places]) - self.target(x[places])).square().mean().backward()
            self.optimiser.step()
        return (errors - errors.mean()) / errors.std()


def feed(reward: Any, rollout: Rollout) -> None:
    for step in zip(*rollout.values(), strict=True):
        reward.watch(*step)
    reward.compute(rollout)


def rate(reward: Any, rollouts: list[Rollout], device: str) -> float:
    """Transitions a second over all rollouts but the first."""
    times = [seconds(lambda rollout=rollout: feed(reward, rollout), device) for rollout in rollouts]
    return rollouts[0]["rewards"].numel() / statistics.mean(times[1:])


def peer_rate(cls: type, envs: Described, rollouts: list[Rollout], options: dict[str, Any]) -> float:
    def start(self: Any) -> None:
        """It would step its env to start its statistics, which is not timed."""
        self.obs_norm.update(rollouts[0]["observations"].flatten(0, 1).float().cpu())

    base = importlib.import_module("rllte.common.prototype").BaseReward
    with mock.patch.object(base, "init_normalization", start):
        reward = cls(envs, **options)
    reward.mrs = 5.0  # its NGU takes this keyword, but fails for not keeping it
    floats = [{name: x if name == "actions" else x.float() for name, x in each.items()} for each in rollouts]
    return rate(reward, floats, options["device"])


@tables.median_over_seeds
def compare(workload: str, method: str, device: str, peer: Any, seed: int) -> dict[str, Any]:
    env, steps, num_envs, encoder, batch_size, timed = WORKLOADS[workload]
    spaces, collected = (partial(collect, env) if env else random_walks)(steps, num_envs, 2 + timed, seed)
    *rollouts, counted = (as_tensors(rollout, device) for rollout in collected)
    envs = Described(spaces, counted)
    options = {"device": device, "encoder_model": encoder}
    options |= {"batch_size": batch_size} if batch_size and method != "RE3" else {}
    options |= {"ensemble_size": 4} if method == "Disagreement" else {}  # RLeXplore's default
    reward = getattr(rewards, method)(envs, seed=seed, **options)
    ours = rate(reward, rollouts, device)
    limit = steps * num_envs * peak_flops(device) / count_flops(partial(reward.compute, counted))
    row = {"offtrail": round(ours), "share_of_limit": round(ours / limit, 2)}
    if peer is not None:
        torch.manual_seed(seed)
        theirs = peer_rate(getattr(peer, method), envs, rollouts, options)
        row |= {"rlexplore": round(theirs), "ratio": round(ours / theirs, 2)}
        if batch_size is None and method != "RE3":
            thorough = getattr(rewards, method)(envs, seed=seed, batch_size=4 * num_envs, **options)
            row["all_samples"] = round(rate(thorough, rollouts, device) / theirs, 2)
    if (workload, method) == ("vectors", "RND"):
        row["time_over_plain"] = round(rate(PlainRND(device), rollouts, device) / ours, 2)
    return row


def record(name: str, rows: list[dict[str, Any]]) -> None:
    """Put the rows in the table in place of older ones, with the mean of each workload that is complete."""
    known = {(row["workload"], row["method"]): row for row in [*tables.read(name), *rows]}
    table = []
    for workload in WORKLOADS:
        table += (own := [known[workload, method] for method in METHODS if (workload, method) in known])
        if len(own) == len(METHODS):
            mean = statistics.geometric_mean(float(row["ratio"]) for row in own)
            table.append({"workload": workload, "method": "geometric mean", "ratio": round(mean, 2)})
            print(table[-1])
    tables.write(name, [dict.fromkeys(COLUMNS, "") | row for row in table])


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
    rows = []
    for workload, method in itertools.product(args.workloads, args.methods):
        rows.append({"workload": workload, "method": method} | compare(workload, method, args.device, peer))
        print(rows[-1], flush=True)
    if peer is None:
        print("The table is written only beside RLeXplore.")
    else:
        record("reward_speed" if args.device == "cpu" else "reward_speed_cuda", rows)
