"""`VecIntrinsicReward` under the real Stable-Baselines3."""

import copy
import csv
import functools
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_envs import Corridor, Counting, Noise, picture
from wrapped import COUNTING, FORK, Spy, direct, truth, unscaled

from offtrail import InputError
from offtrail.rewards import E3B, METHODS, RND
from offtrail.rewards.checking.checks import same_state

sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common import vec_env  # noqa: E402
from stable_baselines3.common.callbacks import EvalCallback  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402
from stable_baselines3.common.logger import configure  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402

from offtrail.integrations.sb3 import CheckpointWithBonus, LogBonus, VecIntrinsicReward  # noqa: E402

ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
OFF_POLICY = {"learning_starts": 24, "buffer_size": 200, "batch_size": 8, "train_freq": 4}
SETTINGS = {"PPO": ON_POLICY, "RecurrentPPO": ON_POLICY, "A2C": {}} | dict.fromkeys(
    ("DQN", "SAC", "TD3"), OFF_POLICY
)


def build(name, venv, policy="MlpPolicy"):
    library = pytest.importorskip("sb3_contrib") if name == "RecurrentPPO" else sb3
    small = {"net_arch": [8]}
    if name == "RecurrentPPO":
        policy, small = "MlpLstmPolicy", small | {"lstm_hidden_size": 8}
    return getattr(library, name)(policy, venv, seed=0, device="cpu", policy_kwargs=small, **SETTINGS[name])


def counting(lengths=(3, 5), continuous=False, monitor=False):
    def make(length):
        env = Counting(length)
        if continuous:
            env.action_space = gym.spaces.Box(-1, 1, (1,))
        return Monitor(env) if monitor else env

    return vec_env.DummyVecEnv([functools.partial(make, length) for length in lengths])


def spied(venv, **options):
    return VecIntrinsicReward(venv, Spy(venv), **options)


def run(venv, steps):
    venv.reset()
    return [venv.step(np.ones(venv.num_envs, int)) for _ in range(steps)]


@pytest.mark.parametrize("name", SETTINGS)
def test_beta_0_gives_exactly_the_weights_of_no_wrapper_and_the_default_does_not(name):
    def weights(beta):
        venv = vec_env.DummyVecEnv([lambda: Corridor(3, continuous=name in ("SAC", "TD3"))] * 2)
        if beta is not None:
            venv = VecIntrinsicReward(venv, E3B(venv, seed=0, beta=beta), update_every=16)
        model = build(name, venv).learn(64)
        assert beta is None or "loss/e3b_inverse" in venv.bonus.metrics
        return model.policy.state_dict()

    plain = weights(None)
    assert same_state(plain, weights(0.0))
    assert not same_state(plain, weights("auto"))


@pytest.mark.parametrize("kind", ["dummy", "subprocess"])
def test_the_bonus_sees_the_true_transitions(kind):
    makers = [functools.partial(Counting, length) for length in (3, 5)]
    venv = spied(vec_env.DummyVecEnv(makers) if kind == "dummy" else vec_env.SubprocVecEnv(makers, FORK))
    _, rewards, _, infos = run(venv, 11)[-1]
    venv.close()
    assert [venv.bonus.of(0), venv.bonus.of(1)] == [truth(3, 11), truth(5, 11)]
    assert rewards.tolist() == [104, 102]
    assert [(info["extrinsic_reward"], info["intrinsic_reward"]) for info in infos] == [(2, 102), (1, 101)]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_gives_the_raw_bonuses_of_direct_calls(name):
    venv = VecIntrinsicReward(counting(), unscaled(name), update_every=16)
    paid = [[info["intrinsic_reward"] for info in infos] for *_, infos in run(venv, 24)]
    np.testing.assert_allclose(paid, direct(name, (3, 5), 24, rollout=8), rtol=2e-3, atol=1e-4)


def test_a_bonus_at_one_step_raises_the_advantages_before_it():
    class AtStep2(Spy):
        def bonus(self, batch):
            return 1.0 * (super().bonus(batch) == 103)

    def advantages(venv):
        model = sb3.PPO("MlpPolicy", venv, n_steps=5, batch_size=5, n_epochs=1, seed=0, device="cpu")
        return model.learn(5).rollout_buffer.advantages.ravel()

    rise = advantages(VecIntrinsicReward(counting([5]), AtStep2(COUNTING))) - advantages(counting([5]))
    decay = 0.99 * 0.95
    assert rise == pytest.approx([decay**2, decay, 1, 0, 0], abs=1e-5)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_stored_rewards_hold_the_bonus_and_logged_returns_do_not(name, normalise):
    venv = spied(counting((3, 3), continuous=name == "SAC"))
    model = build(name, vec_env.VecNormalize(venv) if normalise else venv).learn(24)
    assert model.replay_buffer.rewards[:12, 0].tolist() == [102, 104, 106] * 4
    assert model.replay_buffer.timeouts[:6, 0].tolist() == [0, 0, 0, 0, 0, 1]
    assert [episode["r"] for episode in model.ep_info_buffer] == [6] * 8


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.parametrize(
    "make",
    [
        lambda: spied(counting([3])),
        lambda: spied(counting([3], monitor=True)),
        lambda: spied(vec_env.VecMonitor(counting([3]))),
        lambda: vec_env.VecMonitor(spied(counting([3]))),
        lambda: vec_env.VecMonitor(spied(counting([3], monitor=True))),
        lambda: vec_env.VecMonitor(vec_env.VecNormalize(spied(counting([3])))),
    ],
    ids=["none", "Monitor", "inside", "outside", "both", "outside-normalised"],
)
def test_logged_and_evaluated_returns_are_the_tasks_own_wherever_the_monitor_is(make):
    model = build("PPO", make()).learn(16)
    assert [episode["r"] for episode in model.ep_info_buffer] == [6] * 5
    assert evaluate_policy(model, model.get_env(), 2) == (6, 0)


def test_an_outer_monitors_file_holds_the_tasks_returns_and_infos_copy_as_plain_dicts(tmp_path):
    venv = vec_env.VecMonitor(spied(counting([3])), str(tmp_path))
    info = run(venv, 6)[-1][-1][0]
    venv.close()
    rows = (tmp_path / "monitor.csv").read_text().splitlines()[1:]
    assert [float(row["r"]) for row in csv.DictReader(rows)] == [6, 6]
    assert type(copy.deepcopy(info)) is dict


@pytest.mark.parametrize("inside", [False, True])
def test_frame_stacking_on_either_side(inside):
    venv = spied(vec_env.VecFrameStack(counting([3]), 2)) if inside else spied(counting([3]))
    run(venv if inside else vec_env.VecFrameStack(venv, 2), 4)
    last, first = venv.bonus.of(0)[2:]
    if inside:
        assert (last[0], last[-2], first[0]) == ([0, 1, 0, 2], [0, 2, 0, 3], [0, 0, 1, 0])
    else:
        assert [last, first] == truth(3, 4)[2:]


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("policy", ["CnnPolicy", "MultiInputPolicy"])
def test_pictures_and_dicts_under_sb3s_own_transposition(policy, stack):
    def make():
        parts = {"image": picture(36, 40, 3), "state": gym.spaces.Box(0, 1, (2,))}
        space = parts["image"] if policy == "CnnPolicy" else gym.spaces.Dict(parts)
        venv = vec_env.DummyVecEnv([lambda: Noise(space, gym.spaces.Discrete(2))])
        venv = vec_env.VecFrameStack(venv, stack) if stack > 1 else venv
        venv.seed(0)
        return VecIntrinsicReward(venv, RND(venv, seed=0), update_every=8)

    model = build("DQN", make(), policy).learn(16)
    assert isinstance(model.get_env(), vec_env.VecTransposeImage)
    expected = [rewards[0] for _, rewards, *_ in run(make(), 16)]
    assert model.replay_buffer.rewards[:16, 0].tolist() == expected
    assert len(set(expected)) > 10


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_the_bonus_and_its_losses_reach_the_logger(name, tmp_path):
    venv = counting((3, 3))
    venv = VecIntrinsicReward(venv, RND(venv, seed=0) + 2 * Spy(venv), update_every=8)
    model = build(name, vec_env.VecNormalize(venv))
    model.set_logger(configure(str(tmp_path), ["csv", "log"]))
    model.learn(96, callback=LogBonus())
    model.logger.close()
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert {row["rollout/ep_rew_mean"] for row in rows} == {"6.0"}
    assert np.mean([float(row["bonus/spy"]) for row in rows]) == pytest.approx(102, abs=0.02)
    assert float(rows[-1]["bonus/total"]) == pytest.approx(204, abs=2)
    assert float(rows[-1]["loss/rnd_prediction"]) > 0


@pytest.mark.filterwarnings("ignore:Training and eval env are not of the same type")
@pytest.mark.parametrize("evaluation", ["plain", "frozen"])
@pytest.mark.parametrize("layers", ["", "normalise", "stack normalise", "normalise stack"])
@pytest.mark.parametrize("monitor", [False, True])
def test_evaluating_during_training_leaves_the_bonus_alone(evaluation, layers, monitor):
    venv, tests = spied(counting((3, 3), monitor=monitor)), counting([4], monitor=True)
    tests = VecIntrinsicReward(tests, venv.bonus, frozen=True) if evaluation == "frozen" else tests
    outer = venv
    for layer in layers.split():
        if layer == "stack":
            outer, tests = vec_env.VecFrameStack(outer, 2), vec_env.VecFrameStack(tests, 2)
        else:
            outer, tests = vec_env.VecNormalize(outer), vec_env.VecNormalize(tests, training=False)
    callback = EvalCallback(tests, eval_freq=8, n_eval_episodes=1, verbose=0)
    model = build("PPO", outer).learn(32, callback=callback)
    assert callback.last_mean_reward == 10
    if layers:
        assert tests.obs_rms.count == outer.obs_rms.count > 32
    model.get_env().freeze()
    evaluate_policy(model, model.get_env(), 2)
    assert venv.bonus.global_step == 32


def test_coverage_and_the_first_reward_reach_the_logger():
    venv = vec_env.DummyVecEnv([lambda: Corridor(2)] * 4)
    model = sb3.PPO(
        "MlpPolicy", VecIntrinsicReward(venv, RND(venv)), n_steps=512, n_epochs=1, batch_size=2048, seed=0
    )
    model.learn(1, callback=LogBonus(), log_interval=None)
    assert model.logger.name_to_value["exploration/coverage"] == 3
    assert 4 < model.logger.name_to_value["exploration/steps_to_first_reward"] < 40


def test_calls_and_attributes_reach_the_envs():
    inner = counting()
    venv = vec_env.VecNormalize(spied(inner))
    venv.set_attr("length", 7, indices=1)
    assert venv.get_attr("length") == [3, 7]
    assert venv.env_method("reset", indices=[0])[0][1] == {"t": 0}
    assert (venv.unwrapped, venv.envs, venv.seed(5)) == (inner, inner.envs, [5, 6])


SEEDED_BY_SB3 = """
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from offtrail.integrations.sb3 import VecIntrinsicReward
from offtrail.rewards import NovelD

venv = make_vec_env("MountainCar-v0", 2, seed=0)
venv = VecIntrinsicReward(venv, NovelD(venv), update_every=16)
model = PPO("MlpPolicy", venv, n_steps=16, batch_size=16, n_epochs=1, seed=0, device="cpu").learn(64)
print(model.policy.parameters_to_vector().tolist(), venv.bonus.metrics)
"""


def test_a_process_that_only_sb3_seeds_gives_the_weights_of_a_seeded_one(capsys):
    fresh = subprocess.run([sys.executable, "-c", SEEDED_BY_SB3], capture_output=True, text=True, check=True)
    torch.manual_seed(0)
    exec(SEEDED_BY_SB3, {})
    assert capsys.readouterr().out == fresh.stdout


def test_checkpoints_hold_the_bonus_and_training_goes_on_from_them(tmp_path):
    def make(seed):
        return vec_env.VecNormalize(VecIntrinsicReward(counting(), E3B(COUNTING, seed=seed), update_every=12))

    venv, fresh = make(0), make(1)
    build("PPO", venv).learn(32, callback=CheckpointWithBonus(16, str(tmp_path)))
    fresh.load_bonus(tmp_path / "rl_model_bonus_32_steps.pt")
    assert same_state(fresh.bonus.state_dict(), venv.bonus.state_dict())
    sb3.PPO.load(tmp_path / "rl_model_32_steps.zip", fresh, device="cpu").learn(32, reset_num_timesteps=False)
    assert fresh.bonus.global_step == 64


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: spied(vec_env.VecNormalize(counting())), r"VecNormalize\(VecIntrinsicReward"),
        (lambda: spied(vec_env.VecMonitor(vec_env.VecNormalize(counting()))), "VecNormalize must be outside"),
        (lambda: spied(spied(counting())), "has a bonus already"),
        (lambda: spied(Counting()), "make_vec_env"),
        (lambda: VecIntrinsicReward(vec_env.VecFrameStack(counting(), 2), Spy(COUNTING)), "frame stacking"),
        (lambda: build("PPO", counting()).learn(1, callback=LogBonus()), "env has no bonus"),
    ],
)
def test_mistakes_are_named(wrap, message):
    with pytest.raises(InputError, match=message):
        wrap()


class Lock(Counting):
    """Pays for one sequence of 8 actions out of 4^8. A wrong action starts it again."""

    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.right = self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        self.right = self.right + 1 if action == (2, 0, 3, 1, 1, 0, 2, 3)[self.right] else 0
        return self.right, float(self.right == 8), self.right == 8, self.t == 16, {}


def test_the_default_bonus_finds_a_reward_that_ppo_alone_does_not():
    def wins(with_bonus):
        venv = vec_env.VecMonitor(vec_env.DummyVecEnv([Lock] * 16))
        venv = VecIntrinsicReward(venv, E3B(venv, seed=0)) if with_bonus else venv
        settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3}
        model = sb3.PPO("MlpPolicy", venv, seed=0, device="cpu", **settings)
        return np.mean([episode["r"] for episode in model.learn(16_000).ep_info_buffer])

    assert wins(False) == 0
    assert wins(True) > 0.8
