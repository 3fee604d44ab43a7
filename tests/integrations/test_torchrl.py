"""`IntrinsicRewardTransform` and `IntrinsicReward` under the real TorchRL."""

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AutoresetMode
from tensor_envs import TensorCounting, without_last_observations
from toy_envs import Counting
from wrapped import COUNTING, Spy, counting_envs, truth

from offtrail import InputError
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import RND

torchrl_envs = pytest.importorskip("torchrl.envs")

from tensordict import TensorDict  # noqa: E402
from torchrl import data  # noqa: E402

from offtrail.integrations.torchrl import IntrinsicRewardTransform, spaces_of  # noqa: E402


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


class TensorEnv(torchrl_envs.EnvBase):
    def __init__(self, mode=AutoresetMode.DISABLED, device="cpu"):
        super().__init__(batch_size=[2], device=device)
        self.envs = TensorCounting(mode, device=device)
        self.observation_spec = data.Composite(observation=data.Unbounded((2, 2)), shape=[2])
        self.action_spec, self.reward_spec = data.Categorical(2, (2,)), data.Unbounded((2, 1))

    def _reset(self, tensordict):
        mask = None if tensordict is None else tensordict.get("_reset", None)
        state, _ = self.envs.reset(options=None if mask is None else {"reset_mask": mask[:, 0]})
        return TensorDict({"observation": state.clone()}, [2])

    def _step(self, tensordict):
        state, *flags, _ = self.envs.step(tensordict["action"])
        rewards, terminateds, truncateds = (flag[:, None].clone() for flag in flags)
        ends = {"terminated": terminateds, "done": terminateds | truncateds}
        return TensorDict({"observation": state.clone(), "reward": rewards, **ends}, [2])

    def _set_seed(self, seed):
        pass


def spied(env):
    transform = IntrinsicRewardTransform(env, Spy(spaces_of(env)))
    return env.append_transform(transform), transform.bonus


def play(env, steps):
    action = torch.ones_like(env.action_spec.zero())
    if isinstance(env.action_spec, data.OneHot):
        action[..., 0] = 0
    return env.rollout(steps, lambda td: td.set("action", action), break_when_any_done=False)


@pytest.mark.parametrize(
    "make",
    [
        TensorEnv,
        lambda: torchrl_envs.GymWrapper(Counting(3)),
        lambda: torchrl_envs.GymWrapper(counting_envs(AutoresetMode.DISABLED)),
        lambda: torchrl_envs.GymWrapper(counting_envs(AutoresetMode.SAME_STEP)),
    ],
    ids=["tensors", "single", "vector", "same-step"],
)
def test_the_transform_sees_the_true_transitions_before_later_transforms(make):
    env, spy = spied(make().append_transform(torchrl_envs.RewardSum()))
    env = env.append_transform(torchrl_envs.ObservationNorm(5.0, 3.0, in_keys=["observation"]))
    step = play(env, 8)["next"].reshape(-1, 8)[0]
    assert step["reward"][:, 0].tolist() == [102 + 2 * (t % 3) for t in range(8)]
    assert step["extrinsic_reward"][:3, 0].tolist() == [1, 2, 3]
    assert step["episode_reward"][:3, 0].tolist() == [1, 3, 6]
    steps = [(after[0] - before[0], before[1], after[1], start) for before, *_, after, start in spy.of(0)]
    assert steps == [(0, t % 3, t % 3 + 1, t % 3 == 0) for t in range(8)]
    torchrl_envs.check_env_specs(env)


def test_an_env_that_resets_itself_gives_no_last_observation():
    class ResetsItself(TensorEnv):
        def _reset(self, tensordict):
            if tensordict is None or "_reset" not in tensordict:
                self.envs.reset()
            return TensorDict({"observation": self.envs.state.clone()}, [2])

    env, spy = spied(ResetsItself(AutoresetMode.SAME_STEP, auto_reset=True))
    assert play(env, 6)["next", "reward"][0, :, 0].tolist() == [102, 104, 3] * 2
    assert spy.of(0) == without_last_observations(truth(3, 6))


def test_spaces_are_those_of_one_env():
    envs = gym.make_vec("Pendulum-v1", 3, "sync", {"autoreset_mode": AutoresetMode.DISABLED})
    spaces = spaces_of(torchrl_envs.GymWrapper(envs))
    assert spaces.observation_space["observation"] == envs.single_observation_space
    assert spaces.action_space == envs.single_action_space


def test_no_value_is_read_back_from_the_device():
    """TorchRL's own loop reads the flags, so the transform is called as that loop calls it."""
    env = TensorEnv(device="meta")
    transform = IntrinsicRewardTransform(env, RND(spaces_of(env), device="meta"), update_every=4)
    actions = TensorDict({"action": torch.ones(2, dtype=torch.long, device="meta")}, [2])
    transform._reset(actions, env._reset(None))
    for _ in range(3):
        step = transform._step(actions, env._step(actions))
        transform._reset(TensorDict({"_reset": step["done"]}, [2]), env._reset(None))
    assert step["reward"].is_meta


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: spaces_of(TensorEnv(), "pixels"), "Unknown observation key"),
        (lambda: spaces_of(Counting()), "Expected a TorchRL env"),
        (lambda: IntrinsicRewardTransform(TensorEnv(), Spy(COUNTING)), "spaces_of"),
        (lambda: spied(spied(TensorEnv())[0]), "has a bonus already"),
    ],
)
def test_mistakes_are_named(wrap, message):
    with pytest.raises(InputError, match=message):
        wrap()
