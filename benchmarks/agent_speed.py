"""Steps per CPU second of offtrail's agents beside Stable-Baselines3's, on one thread, in one run.

A2C, DQN and SAC have the same envs, layers, batch sizes and number of updates on both sides. The last row
is offtrail's whole default recipe, bonus included, against SB3's default MLP PPO with no bonus on the
`minigrid` package. The two sides take turns, and the median of the turns is reported.
Takes about four minutes, and adds the cases that results/agent_speed.csv lacks.
"""

import statistics
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import stable_baselines3 as sb3
import tables
import torch
import training_loop
from arithmetic import seconds
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from offtrail.agents.settings import DQNSettings, SACSettings
from offtrail.core.threads import computing
from offtrail.envs.grid import make_reference

TURNS = 3  # for each seed
GRID = "MiniGrid-DoorKey-16x16-v0"
Train = Callable[[int], object]


class SharedTrunk(BaseFeaturesExtractor):
    """Two layers of 64 that the policy and the value share, as in offtrail's actor-critic."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 64)
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.layers = torch.nn.Sequential(linear(space.shape[0], 64), relu(), linear(64, 64), relu())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def ours(seed: int, **settings: object) -> Train:
    loop = training_loop.build(seed, **settings)

    def train(steps: int) -> None:
        with computing(1):
            training_loop.advance(loop, steps)

    return train


def theirs(seed: int, agent: type, env: object, num_envs: int, **settings: object) -> Train:
    model = agent("MlpPolicy", make_vec_env(env, num_envs, seed=seed), seed=seed, device="cpu", **settings)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def a2c(seed: int) -> tuple[int, Train, Train]:
    network = {"features": 64, "hidden": 0, "layer_norm": False, "obs_norm": "none", "reward_scale": 1.0}
    policy = {"net_arch": [], "features_extractor_class": SharedTrunk}
    return (
        16_000,
        ours(seed, env="CartPole-v1", agent="a2c", bonus="none", task={"num_envs": 16}, a2c=network),
        theirs(seed, sb3.A2C, "CartPole-v1", 16, policy_kwargs=policy),
    )


def dqn(seed: int) -> tuple[int, Train, Train]:
    shared = {"batch_size": 128, "learning_starts": 256}
    plain = vars(DQNSettings(n_step=1, double=False, obs_norm="none"))
    return (
        4096,
        ours(seed, env="CartPole-v1", agent="dqn", bonus="none", task={"num_envs": 4}, dqn=plain | shared),
        theirs(
            seed, sb3.DQN, "CartPole-v1", 4, train_freq=1, policy_kwargs={"net_arch": [128, 128]}, **shared
        ),
    )


def sac(seed: int, peer: type = sb3.SAC) -> tuple[int, Train, Train]:
    shared = {"batch_size": 256, "learning_starts": 32}
    plain = vars(SACSettings(policy_every=1, bfloat16=True, obs_norm="none"))
    return (
        192,
        ours(seed, env="Pendulum-v1", agent="sac", bonus="none", task={"num_envs": 1}, sac=plain | shared),
        theirs(seed, peer, "Pendulum-v1", 1, **shared),
    )


def sac_sbx(seed: int) -> tuple[int, Train, Train]:
    """`pip install sbx-rl`. JAX would use every core, so run the script under `taskset -c 0`."""
    import sbx

    return sac(seed, sbx.SAC)


def recipe(seed: int) -> tuple[int, Train, Train]:
    def env() -> gym.Env:
        return gym.wrappers.FlattenObservation(make_reference(GRID))

    return (
        16_384,
        ours(seed, env=GRID),
        theirs(seed, sb3.PPO, env, 256, n_steps=32, batch_size=1024, n_epochs=4),
    )


def compare(case: Callable[[int], tuple[int, Train, Train]]) -> dict[str, object]:
    turns = []
    for seed in tables.SEEDS:
        steps, *sides = case(seed)
        for side in sides:
            side(steps // 2)  # compiles, and fills replay
        turns += [[steps / seconds(partial(side, steps)) for side in sides] for _ in range(TURNS)]
    own, peer = zip(*turns, strict=True)
    ratios = sorted(a / b for a, b in zip(own, peer, strict=True))
    return {
        "offtrail_steps_per_second": round(statistics.median(own)),
        "peer_steps_per_second": round(statistics.median(peer)),
        "ratio": round(statistics.median(ratios), 2),
        "lowest_ratio": round(ratios[0], 2),
        "highest_ratio": round(ratios[-1], 2),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = {case.__name__: case for case in (a2c, dqn, sac, recipe, sac_sbx)}
    tables.fill("agent_speed", [{"case": name} for name in cases], lambda case: compare(cases[case]))
