"""`IntrinsicRewardTransform` and `IntrinsicReward` under the real TorchRL."""

import copy
import io

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AutoresetMode
from tensor_envs import TensorCounting, without_last_observations
from toy_envs import Counting
from wrapped import COUNTING, Spy, counting_envs, truth

from offtrail import InputError
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import RND, make
from offtrail.rewards.checking.checks import same_state

torchrl_envs = pytest.importorskip("torchrl.envs")

from tensordict import TensorDict  # noqa: E402
from torchrl import collectors, data  # noqa: E402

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


def with_bonus(env, name="e3b+rnd", seed=0, **options):
    transform = IntrinsicRewardTransform(
        env, make(name, spaces_of(env), seed=seed, **options), update_every=4
    )
    return env.append_transform(transform), transform


def bonuses(env, steps):
    return play(env, steps)["next", "intrinsic_reward"].cpu()


def single():
    return torchrl_envs.GymWrapper(Counting(3), categorical_action_encoding=True)


def serial(count=2):
    return torchrl_envs.SerialEnv(count, single)


@pytest.mark.parametrize("other", [serial, single, lambda: serial(3)], ids=["alike", "one env", "more envs"])
def test_a_clone_on_another_env_has_its_own_bonus(other):
    env, transform = with_bonus(serial())
    play(env, 3)
    state = transform.bonus.state_dict()
    clone = torchrl_envs.TransformedEnv(other(), env.transform.clone())
    assert bonuses(clone, 6).any()
    assert clone.transform.bonus.global_step == 6 + 6 * clone.batch_size.numel()
    clone.transform.freeze()
    assert not bonuses(clone, 3).any()
    assert same_state(transform.bonus.state_dict(), state)
    assert bonuses(env, 3).any()
    torchrl_envs.check_env_specs(clone)


def test_a_clone_is_left_as_it_was_when_the_original_goes_on():
    env, transform = with_bonus(TensorEnv())
    play(env, 3)
    clone, second = transform.clone(), transform.clone().clone()
    expected = bonuses(copy.deepcopy(env), 5)
    play(env, 5), transform.freeze()
    for each in (clone, second):
        assert (each.frozen, each.bonus.global_step) == (False, 6)
        other = TensorEnv()
        play(other, 3)
        assert torch.equal(bonuses(other.append_transform(each), 5), expected)


@pytest.mark.filterwarnings("ignore:Nested TransformedEnvs")
def test_the_clones_that_torchrl_makes_of_an_envs_transforms_keep_the_bonus():
    env, transform = with_bonus(serial())
    env.insert_transform(0, torchrl_envs.RewardSum())
    collector = collectors.Collector(env, None, frames_per_batch=8, total_frames=16, max_frames_per_traj=2)
    assert collector.env is not env
    batches = iter(collector)
    assert next(batches)["next", "intrinsic_reward"].any()
    assert transform.bonus.global_step == 8
    transform.freeze()
    assert not next(batches)["next", "intrinsic_reward"].any()


def test_the_envs_state_dict_holds_the_bonus():
    (env, _), (other, _) = (with_bonus(TensorEnv(), seed=seed) for seed in (0, 1))
    play(env, 5), play(other, 5)
    torch.save(env.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(bonuses(env, 7), bonuses(other, 7))
    with pytest.raises(InputError, match="damaged"):
        other.load_state_dict({key: value[:-99] for key, value in env.state_dict().items()})


def test_a_frozen_env_that_shares_the_bonus_may_load_its_state_in_mid_episode():
    env, transform = with_bonus(TensorEnv())
    other = TensorEnv()
    other = other.append_transform(IntrinsicRewardTransform(other, transform.bonus, frozen=True))
    step = env.step_mdp(env.rand_step(env.reset()))
    other.load_state_dict(env.state_dict())
    env.rand_step(step)
    assert transform.bonus.global_step == 4


@pytest.mark.cuda
@pytest.mark.parametrize("beta", [0.5, "auto"])
def test_the_bonus_follows_the_env_to_a_device_and_back(beta):
    (env, transform), (plain, _) = (with_bonus(single(), "count", beta=beta) for _ in range(2))
    for device in ("cpu", "cuda:0", "cpu"):
        env = env.to(device)
        assert transform.bonus.device == torch.device(device)
        moved, expected = bonuses(env, 5), bonuses(plain, 5)
        if (beta, device) != (
            "auto",
            "cuda:0",
        ):  # there that weight moves only at updates, and then catches up
            torch.testing.assert_close(moved, expected)
        assert transform.steps_to_first_reward == 1


def test_envs_that_a_partial_step_skips_earn_nothing_and_keep_their_episodes():
    env, spy = spied(serial())
    env = env.append_transform(torchrl_envs.ObservationNorm(5.0, 3.0, in_keys=["observation"]))
    step, paid = env.reset(), []
    for mask in ([True, False], [True, True], [False, True]):
        step.update({"action": torch.ones(2, dtype=torch.long), "_step": torch.tensor(mask)})
        step = env.step(step)
        paid.append(step["next", "intrinsic_reward"][:, 0].tolist())
        step = env.step_mdp(step)
    assert paid == [[101, 0], [102, 101], [0, 102]]
    assert spy.of(0) == spy.of(1) == truth(3, 2)


def test_a_batch_of_another_size_is_refused():
    env = torchrl_envs.PendulumEnv()
    env = env.append_transform(IntrinsicRewardTransform(env, RND(spaces_of(env, "th"))))
    with pytest.raises(InputError, match="locked batch"):
        env.reset(env.gen_params(batch_size=[3]), set_state=True)


def test_a_frame_skip_goes_before_the_transform():
    env, _ = spied(single().append_transform(torchrl_envs.FrameSkipTransform(2)))
    step = play(env, 1)["next"]
    assert [step[key].item() for key in ("extrinsic_reward", "intrinsic_reward", "reward")] == [3, 102, 105]
    for later in (torchrl_envs.FrameSkipTransform(2), torchrl_envs.MultiAction()):
        env, _ = spied(single())
        play(env, 1)
        with pytest.raises(InputError, match="Put it before"):
            env.append_transform(later).reset()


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
