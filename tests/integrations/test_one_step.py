"""The wrappers' shortcut for the default bonus on one env, against `compute`."""

import gymnasium as gym
import numpy as np
import pytest

from offtrail.integrations import stream
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import Frontier
from offtrail.rewards.methods.frontier_step import bonus_of_one_step

STEPS = 1200  # past the steps in which a cost is recognised
ENVS = {
    "a cost": lambda: gym.make("MountainCar-v0"),
    "labels and rare rewards": lambda: gym.make("FrozenLake-v1"),
    "several parts": lambda: gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1"), flatten=False),
    "filler steps": lambda: gym.wrappers.Autoreset(gym.make("CartPole-v1")),
}


def assert_alike(found, expected):
    """Sums may be rounded in another order."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_alike(list(found.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)
    else:
        np.testing.assert_array_equal(found, expected)


def played(monkeypatch, make, shortcut, **options):
    """What a user sees at each step, the bonus's last state, and the number of steps by the shortcut."""
    taken, seen, env = [], [], make()

    def spy(reward, step):
        taken.append(bonus_of_one_step(reward, step) if shortcut else None)
        return taken[-1]

    monkeypatch.setattr(stream, "bonus_of_one_step", spy)
    wrapped = IntrinsicReward(env, bonus := Frontier(env, seed=0, **options), update_every=100)
    wrapped.reset(seed=0)
    wrapped.action_space.seed(0)
    for step in range(STEPS):
        *_, terminated, truncated, info = wrapped.step(wrapped.action_space.sample())
        seen.append([info["intrinsic_reward"], bonus.earned.item(), *bonus.metrics.values()])
        if (terminated or truncated or step == 333) and not isinstance(env, gym.wrappers.Autoreset):
            wrapped.reset()
        if step == 450:
            bonus.load_state_dict(bonus.state_dict())
    return seen, bonus.state_dict(), sum(each is not None for each in taken)


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in ENVS), ("a cost", {"beta": 0.3, "tilings": 2})]
)
def test_the_shortcut_gives_the_same_bonuses_and_leaves_the_same_state(monkeypatch, name, options):
    seen, state, taken = played(monkeypatch, ENVS[name], True, **options)
    expected, expected_state, _ = played(monkeypatch, ENVS[name], False, **options)
    assert taken > 0.9 * STEPS
    np.testing.assert_allclose(seen, expected, rtol=1e-5, atol=1e-9)
    assert_alike(state, expected_state)


@pytest.mark.parametrize(
    "options", [{"kappa": 1e-3}, {"gamma": 0.9}, {"rwd_norm_type": "rms"}, {"observe": [0]}], ids=str
)
def test_other_settings_are_left_to_compute(options):
    env = gym.make("MountainCar-v0")
    wrapped = IntrinsicReward(env, bonus := Frontier(env, **options))
    wrapped.reset(seed=0)
    for _ in range(5):
        wrapped.step(0)
    assert bonus_of_one_step(bonus, wrapped._stream._pending[-1]) is None
