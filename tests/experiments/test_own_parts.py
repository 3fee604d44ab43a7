"""Fine-tuning, the user's own encoder and callback, and acting with a loaded policy."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from commands import call
from runs import tiny_run, weights
from toy_envs import Corridor, Counting, Recall

import offtrail
from offtrail.experiments import sweeps
from offtrail.experiments.folder import RunFolder

GRID = "MiniGrid-Empty-5x5-v0"


def test_init_starts_from_the_weights_with_fresh_records(tmp_path):
    log = {"eval_episodes": 20}
    learner = {"hidden": 24, "epochs": 4, "lr": 3e-3}
    source = tiny_run(Corridor, tmp_path / "pre", bonus="none", steps=3000, ppo=learner, log=log)
    assert source.success_rate > 0.9
    settings = {"bonus": "none", "steps": 64, "task": {"num_envs": 4}, "ppo": {"rollout": 16}, "log": log}
    longer = partial(Corridor, 10)
    tuned = offtrail.train(longer, init=source, out=tmp_path / "tuned", progress=False, **settings)
    fresh = offtrail.train(longer, out=tmp_path / "fresh", progress=False, **settings)
    assert (tuned.steps, tuned.success_rate > 0.8, fresh.success_rate < 0.3) == (64, True, True)
    assert RunFolder(tuned.path).read_config()["ppo"]["hidden"] == 24
    source.path.rename(tmp_path / "moved")
    assert offtrail.resume(tuned, 128, env=longer, progress=False).steps == 128


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Counting, {}, r"observation is a Box of floats \(1,\) there, and a Box of floats \(2,\) here"),
        (partial(Corridor, continuous=True), {}, r"action is Discrete\(2\) there"),
        (Corridor, {"ppo": {"hidden": 8}}, "ppo.hidden = 16"),
        (Corridor, {"agent": "dqn"}, "a run of ppo"),
    ],
)
def test_init_names_what_does_not_fit(tmp_path, env, settings, words):
    tiny_run(Corridor, tmp_path / "pre", bonus="none", steps=64)
    with pytest.raises(offtrail.InputError, match=words):
        tiny_run(env, tmp_path / "new", init=tmp_path / "pre", **settings)
    assert not (tmp_path / "new").exists()


def test_each_seed_of_a_sweep_starts_from_its_own_run(tmp_path):
    for seed in (0, 1):
        tiny_run(GRID, tmp_path / f"pre/none-{seed}", bonus="none", steps=64, seed=seed)
    sweep = {"env": GRID, "bonus": "none", "init": ["none", str(tmp_path / "pre")], "seed": [0, 1]}
    assert [job.settings["ppo"]["hidden"] == 16 for job in sweeps.plan(sweep)] == [False, True] * 2
    with pytest.raises(offtrail.InputError, match="0 of the 2 runs"):
        sweeps.plan(sweep | {"seed": [1, 2]})
    for name, init in (("pattern", "pre/none-*"), ("named", "pre/none-1")):
        tiny_run(GRID, tmp_path / name, bonus="none", steps=64, seed=1, init=tmp_path / init)
    np.testing.assert_array_equal(weights(tmp_path / "pattern"), weights(tmp_path / "named"))


ENCODER = """
import torch
def make(*args):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 37), torch.nn.Linear(37, 16))
"""


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_an_encoder_given_as_a_function_is_passed_again(tmp_path, agent):
    def make(*args):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 16))

    own = {agent: {"encoder": make}}
    tiny_run("ToyCorridor-v0", tmp_path, agent=agent, bonus="none", **own)
    with pytest.raises(offtrail.InputError, match=f"Pass it again, as {agent}="):
        offtrail.load(tmp_path)
    assert offtrail.load(tmp_path, **own).act(np.zeros(1)) in (0, 1)
    assert offtrail.evaluate(tmp_path, 2, **own)["episodes"] == 2
    assert offtrail.resume(tmp_path, 320, progress=False, **own).steps == 320
    with pytest.raises(offtrail.InputError, match="cannot be changed"):
        offtrail.resume(tmp_path, 640, **{agent: {"lr": 1}})


def test_an_encoder_given_by_name_needs_trust_later(tmp_path, monkeypatch, capsys):
    (tmp_path / "own_encoder.py").write_text(ENCODER)
    monkeypatch.syspath_prepend(tmp_path)
    run = tiny_run("ToyCorridor-v0", tmp_path / "run", ppo={"encoder": "own_encoder:make"})
    with pytest.raises(offtrail.InputError, match="trust"):
        offtrail.load(run)
    assert any(37 in p.shape for p in offtrail.load(run, trust=True).agent.network.parameters())
    assert call("resume", run.path, "--trust") == 0
    assert capsys.readouterr().out.endswith("run --trust\n")  # and no video, as the env draws nothing


def test_a_function_among_the_options_of_a_bonus_is_needed_only_to_resume(tmp_path):
    own = {"observe": lambda observations: observations[..., 1:]}
    tiny_run("ToyCounting-v0", tmp_path, bonus="rnd", reward=own, steps=64)
    assert offtrail.evaluate(tmp_path, 1)["mean_return"] == 6
    with pytest.raises(offtrail.InputError, match="Pass it again, as reward="):
        offtrail.resume(tmp_path, 128)
    assert offtrail.resume(tmp_path, 128, reward=own, progress=False).steps == 128


def test_a_callback_sees_each_row_and_can_stop_the_run(tmp_path):
    rows = []
    run = tiny_run(GRID, tmp_path, callback=lambda row: rows.append(row) or row["steps"] >= 128)
    assert (run.steps, run.status, run.stopped_by) == (128, "finished", "callback")
    assert offtrail.resume(run, progress=False, callback=rows.append).steps == 256
    assert rows == RunFolder(tmp_path).read_metrics()


def test_an_exception_in_a_callback_passes_through_and_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiny_run(GRID, tmp_path, callback=lambda row: 1 / (row["steps"] - 128))
    assert offtrail.evaluate(tmp_path, 1, max_length=1)["steps"] == 128


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (Recall, {"ppo": {"memory": "gru", "lr": 0.1}}),
        (partial(Corridor, continuous=True), {"agent": "sac"}),
        (lambda: gym.make("Blackjack-v1"), {"agent": "dqn"}),
        (lambda: gym.make("FrozenLake-v1"), {"poter": True, "steps": 2000, "curriculum": {"episodes": 4}}),
    ],
    ids=["memory", "continuous", "tuple", "poter"],
)
def test_a_batch_gets_the_actions_of_its_envs_alone(tmp_path, make, settings):
    tiny_run(make, tmp_path, bonus="none", **settings)
    envs = gym.vector.SyncVectorEnv([make] * 3, autoreset_mode="SameStep")
    batched, singles = offtrail.load(tmp_path), [offtrail.load(tmp_path, seed) for seed in range(3)]
    observations, _ = envs.reset(seed=0)
    for _ in range(25):
        actions = batched.act(observations, deterministic=True)
        each = gym.vector.utils.iterate(envs.observation_space, observations)
        expected = [policy.act(one, deterministic=True) for policy, one in zip(singles, each, strict=True)]
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        observations, _, terminateds, truncateds, _ = envs.step(actions)
        batched.reset(terminateds | truncateds)
        for i in np.flatnonzero(terminateds | truncateds):
            singles[i].reset()


class Shifting(Counting):
    """One action is legal, and which one changes."""

    action_space = gym.spaces.Discrete(3)

    def reset(self, **options):
        observation, _ = super().reset(**options)
        self.length = int(self.np_random.integers(1, 6))
        return observation, self.draw()

    def step(self, action):
        assert action == self.legal
        return *super().step(action)[:4], self.draw()

    def draw(self):
        self.legal = self.np_random.integers(3)
        return {"action_mask": np.arange(3) == self.legal}


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_evaluation_and_a_loaded_policy_obey_masks(tmp_path, agent):
    tiny_run(Shifting, tmp_path, agent=agent, bonus="none", steps=64, log={"eval_episodes": 9})
    for env in (Shifting(), gym.vector.SyncVectorEnv([Shifting] * 4)):
        policy = offtrail.load(tmp_path)
        observation, info = env.reset(seed=0)
        for _ in range(20):
            action = policy.act(observation, info)
            np.testing.assert_array_equal(action, info["action_mask"].argmax(-1))
            observation, *_, info = env.step(action)


def test_the_summary_says_how_observations_were_read(tmp_path):
    (part,) = tiny_run(GRID, tmp_path, steps=64).observations
    assert part["kind"] == "grid"
