"""`IntrinsicReward` under the real TorchRL."""

import pytest
from gymnasium.vector import AutoresetMode
from toy_envs import Counting
from wrapped import COUNTING, Spy, counting_envs, truth

from offtrail.integrations.gymnasium import IntrinsicReward

torchrl_envs = pytest.importorskip("torchrl.envs")


@pytest.mark.parametrize("vector", [False, True])
def test_rollouts_hold_the_bonus_of_the_true_transitions(vector):
    spy = Spy(COUNTING)
    inner = IntrinsicReward(counting_envs(AutoresetMode.DISABLED) if vector else Counting(3), spy)
    env = torchrl_envs.GymWrapper(inner, categorical_action_encoding=True)
    rollout = env.rollout(8, lambda observation: env.action_spec.zero() + 1, break_when_any_done=False)
    rewards = rollout["next", "reward"].reshape(-1, 8)
    for i, length in enumerate((3, 5) if vector else (3,)):
        assert rewards[i].tolist() == [102 + 2 * (t % length) for t in range(8)]
        steps = [(before[1], after[1], start) for before, *_, after, start in spy.of(i)]
        assert steps == [(before[1], after[1], start) for before, *_, after, start in truth(length, 8)]


def test_torchrl_still_refuses_the_mode_that_it_cannot_read():
    with pytest.raises(RuntimeError, match="auto-reset mode"):
        torchrl_envs.GymWrapper(IntrinsicReward(counting_envs(AutoresetMode.NEXT_STEP), Spy(COUNTING)))
