"""Every agent trains on a GPU, and its checkpoints move between devices."""

from functools import partial

import pytest
from gpu import ON_GPU, waits
from gymnasium import spaces
from runs import tiny_run
from toy_envs import OBSERVATION_SPACES, Corridor, Noise

import offtrail
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

pytestmark = ON_GPU


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "auto")])
@pytest.mark.parametrize("observed", ["float64", "grid", "grey", "dict"])
@pytest.mark.parametrize("agent", ["ppo", "a2c", "dqn", "sac"])
def test_a_run_moves_between_devices(agent, observed, devices, tmp_path):
    actions = spaces.Box(-1, 1, (2,)) if agent == "sac" else spaces.Discrete(3)
    env = partial(Noise, OBSERVATION_SPACES[observed](), actions)
    tiny_run(env, tmp_path, agent=agent, bonus="e3b+rnd", device=devices[0], sil=agent == "a2c")
    assert offtrail.resume(tmp_path, 512, env=env, device=devices[1], progress=False).steps >= 512


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_ppo_learns(optimiser, tmp_path):
    ppo = {"rollout": 32, "epochs": 4, "lr": 3e-3, "memory": "gru", "optimiser": optimiser}
    goal = {"until_success": 0.95, "log": {"eval_episodes": 60}}
    assert tiny_run(Corridor, tmp_path, steps=30_000, device="cuda", ppo=ppo, **goal).steps_to_success


def test_more_minibatches_bring_no_more_waits():
    def count(epochs):
        config = resolve({"env": "MiniGrid-DoorKey-8x8-v0", "device": "cuda", "ppo": {"epochs": epochs}})
        task = build_task(config)
        loop = build_loop(config, task, task.make(config.task.num_envs, 0), 0)
        return waits(loop.advance)

    assert count(4) <= count(1)
