"""Success counts by the convention of its key, for results and for self-imitation."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from runs import tiny_run

import offtrail
from offtrail.envs import Collector
from offtrail.envs.registry import find_task
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.sweeps.jobs import defining


class Reports(gym.Env):
    """Gives these infos and rewards, one a step, whatever the actions. A reset's info claims success."""

    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def __init__(self, infos, rewards=(0, 0, 0), terminates=False):
        self.infos, self.rewards, self.terminates = infos, rewards, terminates

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"success": True} if "success" in self.infos[0] else {}

    def step(self, action):
        self.t += 1
        over, info = self.t == len(self.infos), dict(self.infos[self.t - 1])
        return self.t, self.rewards[self.t - 1], over and self.terminates, over and not self.terminates, info


def flags(key, *values):
    return [{key: value} for value in values]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("infos", "expected"),
    [
        (flags("success", 0.0, 1.0, 0.0), True),
        (flags("success", False, False, True), True),
        (flags("success", False, False, False), False),
        ([{}, {"success": np.ones(1)}, {}], True),
        (flags("is_success", 0.0, 1.0, 0.0), False),
        ([{"success": True}, {}, {"is_success": False}], False),
        ([{}, {}, {}], None),
    ],
)
def test_each_key_counts_by_its_convention(infos, expected, mode):
    make = partial(Reports, infos)
    collector = Collector(SyncVectorEnv([make] * 2, autoreset_mode=mode), 0, find_task(make))
    for _ in range(12):
        collector.step(np.zeros((2, 1), int))
    assert {outcome["success"] for outcome in collector.recent} == {expected}


def test_success_outlasts_a_checkpoint_but_not_its_episode():
    make = partial(Reports, flags("success", True, False, False))
    env, actions = make(), np.zeros((1, 1), int)
    collector = Collector(env, 0, find_task(make))
    collector.step(actions)
    state = collector.tally.state_dict()
    collector.tally.clear([0])
    collector.tally.load_state_dict(state)
    env.infos = flags("success", False, False, False)
    for _ in range(5):
        collector.step(actions)
    assert [outcome["success"] for outcome in collector.recent] == [True, False]


@pytest.mark.parametrize(
    ("key", "setting", "at"),
    [("success", "auto", "any"), ("success", "last", "last"), ("is_success", "any", "any")],
)
def test_a_run_records_its_rule_and_evaluates_by_it(tmp_path, key, setting, at):
    make, task = partial(Reports, flags(key, 0.0, 1.0, 0.0)), {"success_at": setting}
    run = tiny_run(make, tmp_path, bonus="none", steps=64, task=task, log={"eval_episodes": 4})
    assert run.success_rule == {"key": key, "at": at}
    config = RunFolder(tmp_path).read_config()
    assert config["task"]["success_at"] == setting
    assert ("task.success_at" in defining(config)) == (setting != "auto")
    assert run.success_rate == offtrail.evaluate(run, env=make)["success_rate"] == (at == "any")


@pytest.mark.parametrize(
    ("infos", "rewards", "imitates"),
    [
        (flags("is_success", 0, 1, 1), (-1, 0, 0), True),
        (flags("is_success", 0, 0, 1), (-1, -1, -1), True),
        (flags("is_success", 0, 0, 0), (-1, -1, -1), False),
        (flags("is_success", 0, 1, 0), (-1, 0, -1), True),
        ([{}] * 3, (-1, -1, 0), True),
        ([{}] * 3, (-1, 0, 0), False),
        ([{}] * 3, (0, 0, 0), False),
    ],
)
def test_self_imitation_needs_no_positive_reward(tmp_path, infos, rewards, imitates):
    tiny_run(partial(Reports, infos, rewards, True), tmp_path, bonus="none", sil=True, steps=192)
    assert ("loss/imitation" in RunFolder(tmp_path).read_metrics()[-1]) == imitates


@pytest.mark.parametrize(("terminates", "expected"), [(True, [-1.25, -0.5, -1]), (False, [-1.5, -1, -2])])
def test_self_imitation_takes_costs_to_go_on_past_a_time_limit(tmp_path, terminates, expected):
    make = partial(Reports, [{}] * 3, (-1, 0, -1), terminates)
    tiny_run(make, tmp_path, bonus="none", sil=True, steps=64, ppo={"gamma": 0.5})
    state = read_checkpoint(tmp_path / "checkpoint.pt")["loop"]["strategies"]["imitation"]
    assert state["returns"][:3].tolist() == expected
