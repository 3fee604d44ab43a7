"""`IntrinsicReward` on vector envs that return tensors."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gpu import waits
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from tensor_envs import ManiSkillEnv, ManiSkillVectorEnv, TensorBatch, TensorVector, without_last_observations
from wrapped import COUNTING, MODES, Spy, counting_envs, direct, truth, unscaled

from offtrail import InputError
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import E3B, METHODS, make
from offtrail.rewards.checking.checks import same_state


def started(envs, bonus, **options):
    envs = IntrinsicReward(envs, bonus, **options)
    envs.reset()
    return envs


def play(envs, steps, device="cpu"):
    """The results of `steps` steps with action 1. The actions' buffer is spoilt after each."""
    results = []
    for _ in range(steps):
        actions = torch.ones(envs.unwrapped.num_envs, dtype=torch.int64, device=device)
        results.append(envs.step(actions))
        actions.zero_()
        if envs.autoreset_mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": results[-1][2] | results[-1][3]})
    return results


def bonuses(envs, steps):
    return torch.stack([info["intrinsic_reward"] for *_, info in play(envs, steps)])


@given(st.sampled_from(MODES), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 9))
def test_the_bonus_sees_and_trains_on_each_real_transition_once(mode, lengths, update_every):
    spy, period = Spy(COUNTING), -(-update_every // len(lengths))
    play(started(TensorVector(mode, lengths, "final_obs"), spy, update_every=update_every), 4 * period)
    for env, length in enumerate(lengths):
        fillers = 4 * period // (length + 1) if mode is AutoresetMode.NEXT_STEP else 0
        assert spy.of(env) == truth(length, 4 * period - fillers)
    assert sum(spy.trained) == len(spy.seen)


@pytest.mark.parametrize("name", ["count", "e3b", "icm", "noveld"])
@pytest.mark.parametrize("tensor_path", [False, True])
def test_the_raw_bonuses_are_those_of_direct_calls(name, tensor_path):
    with torch.inference_mode():
        bonus = unscaled(name).to("cpu", tensor_path)
        envs = started(TensorVector(last="final_observation"), bonus, update_every=16)
        added = bonuses(envs, 24)
    np.testing.assert_allclose(added, direct(name, (3, 5), 24, rollout=8), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("kind", [TensorVector, TensorBatch])
def test_without_a_last_observation_the_agent_stands_still_and_earns_nothing(kind, declared):
    inner = kind(declared=declared)
    inner = gym.wrappers.OrderEnforcing(inner) if kind is TensorBatch else inner
    envs = started(inner, Spy(inner))
    results = play(envs, 6)
    assert isinstance(envs, gym.Wrapper) == (kind is TensorBatch)
    assert [envs.bonus.of(i) for i in (0, 1)] == [without_last_observations(truth(n, 6)) for n in (3, 5)]
    assert [rewards[0].item() for _, rewards, *_ in results] == [102, 104, 3] * 2
    assert [info["extrinsic_reward"][0].item() for *_, info in results] == [1, 2, 3] * 2


def test_without_a_last_observation_a_negative_bonus_is_still_charged():
    class Negative(Spy):
        def bonus(self, batch):
            return -super().bonus(batch)

    assert bonuses(started(TensorVector(), Negative(COUNTING)), 3)[:, 0].tolist() == [-101, -102, -102]


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.wrappers.OrderEnforcing(ManiSkillEnv()),
        lambda: ManiSkillVectorEnv(ManiSkillEnv()),
        lambda: ManiSkillVectorEnv(ManiSkillEnv(), auto_reset=False),
        lambda: ManiSkillVectorEnv(ManiSkillEnv()).unwrapped,
    ],
    ids=["plain", "vector", "no autoreset", "plain with the vector env's metadata"],
)
def test_maniskill_keeps_its_last_observations(make_env):
    envs = started(make_env(), Spy(COUNTING))
    assert bonuses(envs, 6)[:, 0].tolist() == [101, 102, 103] * 2
    assert [envs.bonus.of(i) for i in (0, 1)] == [truth(n, 6) for n in (3, 5)]


@pytest.mark.parametrize("mode", [AutoresetMode.DISABLED, "NextStep"])
def test_a_given_autoreset_mode_overrules_the_envs(mode):
    inner = TensorBatch(AutoresetMode(mode))
    inner.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    envs = started(inner, Spy(COUNTING), autoreset_mode=mode)
    play(envs, 6)
    assert envs.bonus.of(0)[:5] == truth(3, 5)
    with pytest.raises(InputError, match="Did you mean 'SameStep'"):
        IntrinsicReward(inner, Spy(COUNTING), autoreset_mode="same_step")


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_action_of_one_env_need_not_be_a_batch(convert):
    inner = ManiSkillEnv([9])
    inner.single_action_space = gym.spaces.Box(-9, 9, (3,))
    envs = started(inner, Spy(inner))
    envs.step(convert([1.0, 0, 0])), envs.step(convert([[2.0, 0, 0]]))
    assert [row[1] for row in envs.bonus.of(0)] == [1, 2]


@pytest.mark.parametrize("chosen", [torch.tensor([1]), [-1], torch.tensor([False, True])])
def test_a_reset_of_some_envs_by_index_leaves_the_others_episodes_open(chosen):
    envs = started(TensorBatch(lengths=(9, 9)), Spy(COUNTING))
    play(envs, 1)
    envs.reset(options={"env_idx": chosen})
    play(envs, 1)
    assert [[row[-1] for row in envs.bonus.of(i)] for i in (0, 1)] == [[True, False], [True, True]]


def test_gymnasiums_own_conversion_inside():
    envs = started(gym.wrappers.vector.NumpyToTorch(counting_envs(AutoresetMode.NEXT_STEP)), Spy(COUNTING))
    assert [rewards[0].item() for _, rewards, *_ in play(envs, 5)] == [102, 104, 106, 0, 102]


def test_last_observations_may_come_as_one_entry_for_each_env():
    class Listed(TensorVector):
        def step(self, actions):
            *results, info = super().step(actions)
            ends = results[2] | results[3]
            return *results, {"final_obs": [info["final_obs"][0] if ends[0] else None, None]}

    play(envs := started(Listed(last="final_obs"), Spy(COUNTING)), 6)
    assert [envs.bonus.of(i) for i in (0, 1)] == [truth(3, 6), without_last_observations(truth(5, 6))]


def test_a_saved_state_gives_the_same_next_bonuses_and_opens_for_numpy_envs(tmp_path):
    envs, other = (started(TensorVector(), E3B(COUNTING, seed=seed), update_every=8) for seed in (0, 1))
    play(envs, 7), play(other, 7)
    envs.save_bonus(path := tmp_path / "bonus.pt")
    other.load_bonus(path)
    assert torch.equal(bonuses(envs, 9), bonuses(other, 9))
    assert same_state(envs.bonus.state_dict(), other.bonus.state_dict())
    arrays = IntrinsicReward(counting_envs(AutoresetMode.SAME_STEP), E3B(COUNTING), update_every=8)
    arrays.load_bonus(path)
    arrays.reset()
    for _ in range(4):
        arrays.step([1, 1])
    assert arrays.bonus.global_step == 14 + 8


def test_a_bad_value_on_the_device_is_reported_by_the_next_update():
    envs = started(TensorVector(), E3B(COUNTING).to("cpu", tensor_path=True), update_every=8)
    envs.unwrapped.state[0, 0] = torch.inf
    assert bonuses(envs, 3).isfinite().all()
    with pytest.raises(InputError, match="NaN or infinite"):
        play(envs, 1)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_runs_on_the_device(name):
    envs = started(TensorVector(device="meta"), make(name, COUNTING, device="meta"), update_every=4)
    assert play(envs, 3, "meta")[-1][1].is_meta
    assert envs.coverage is None


@pytest.mark.parametrize("last", [None, "final_obs"])
@pytest.mark.parametrize("mode", MODES)
def test_no_value_is_read_back_from_the_device(mode, last):
    """On the meta device, reading a value or copying to the host raises."""
    bonus = make("e3b+rnd", COUNTING, device="meta")
    envs = started(TensorVector(mode, last=last, device="meta"), bonus, update_every=4)
    _, rewards, *_, info = play(envs, 5, "meta")[-1]
    assert (rewards.device.type, rewards.shape, info["intrinsic_reward"].device.type) == (
        "meta",
        (2,),
        "meta",
    )


@pytest.mark.cuda
@pytest.mark.parametrize("mode", MODES)
def test_on_a_gpu_only_an_update_waits(mode):
    bonus = make("e3b+rnd", COUNTING, device="cuda")
    envs = started(TensorVector(mode, last="final_obs", device="cuda"), bonus, update_every=8)
    for _ in range(2):
        assert waits(lambda: play(envs, 3, "cuda")) == 0
        assert waits(lambda: play(envs, 1, "cuda")) <= 1
    assert envs.steps_to_first_reward == 1
