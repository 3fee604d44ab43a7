"""The wrappers on envs unlike Gymnasium's examples: goal envs, reused buffers, any info, many agents."""

import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from tensor_envs import without_last_observations
from toy_envs import Counting
from wrapped import COUNTING, FORK, MODES, Spy, counting_envs, play, truth

from offtrail import InputError
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import RND, BaseReward


class OneBuffer(Counting):
    """Returns the same array and the same info every time."""

    def __init__(self, length):
        super().__init__(length)
        self.buffer, self.info = np.zeros(2, np.float32), {}

    def reset(self, **options):
        self.buffer[:] = super().reset(**options)[0]
        return self.buffer, self.info

    def step(self, action):
        self.buffer[:], *results, _ = super().step(action)
        return self.buffer, *results, self.info


ONE_BUFFER = [functools.partial(OneBuffer, 3)]


def sb3_wrapper(venv):
    from offtrail.integrations.sb3 import VecIntrinsicReward

    return VecIntrinsicReward(venv, Spy(venv))


def seen(envs, steps=6):
    envs.reset()
    for _ in range(steps):
        envs.step(np.ones(envs.num_envs, int))
    envs.close()
    return envs.bonus.of(0)


@pytest.mark.parametrize("mode", MODES)
def test_a_reused_buffer_gives_the_true_last_observation(mode):
    inner = gym.vector.SyncVectorEnv(ONE_BUFFER, copy=False, autoreset_mode=mode)
    envs = IntrinsicReward(inner, Spy(COUNTING))
    envs.reset()
    play(envs, 5)
    envs = pickle.loads(pickle.dumps(envs))
    play(envs, 3)
    assert envs.bonus.of(0)[:6] == truth(3, 6)
    assert type(inner.envs[0]) is OneBuffer


def test_a_reused_buffer_in_another_process_never_shows_the_next_episode_as_a_successor():
    inner = gym.vector.AsyncVectorEnv(ONE_BUFFER, context=FORK, autoreset_mode=AutoresetMode.SAME_STEP)
    assert seen(IntrinsicReward(inner, Spy(COUNTING))) == without_last_observations(truth(3, 6))


def test_a_reused_buffer_under_sb3():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    assert seen(sb3_wrapper(vec_env.DummyVecEnv(ONE_BUFFER))) == truth(3, 6)
    assert seen(sb3_wrapper(vec_env.SubprocVecEnv(ONE_BUFFER, FORK))) == without_last_observations(
        truth(3, 6)
    )


def test_a_single_envs_reused_info_is_left_alone():
    env = IntrinsicReward(OneBuffer(3), Spy(COUNTING))
    env.reset()
    assert [info["intrinsic_reward"] for *_, info in [env.step(1) for _ in range(3)]] == [101, 102, 103]
    assert (env.bonus.of(0), env.unwrapped.info) == (truth(3, 3), {})


@pytest.mark.parametrize("mode", MODES)
def test_infos_as_a_list(mode):
    envs = IntrinsicReward(gym.wrappers.vector.DictInfoToList(counting_envs(mode)), Spy(COUNTING))
    envs.reset()
    infos = play(envs, 3)[-1][-1]
    assert envs.bonus.of(0) == truth(3, 3)
    assert (infos[1]["t"], infos[1]["extrinsic_reward"], infos[1]["intrinsic_reward"]) == (3, 3, 103)


@pytest.mark.parametrize("info", [None, [], [{"log": 1}] * 3, {"ragged": [[1], [1, 2]], 3: object}])
def test_any_other_info_passes_through(info):
    class Replaced(gym.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], info

    envs = IntrinsicReward(Replaced(counting_envs(AutoresetMode.SAME_STEP)), Spy(COUNTING))
    envs.reset()
    _, rewards, *_, given = play(envs, 3)[-1]
    assert rewards.tolist() == [3, 106]
    assert given == info if isinstance(info, list) else (info or {}).items() <= given.items()


def counting_agents(base_class):
    """Two copies of a PettingZoo env whose two agents share one `Counting`."""
    supersuit, pettingzoo = pytest.importorskip("supersuit"), pytest.importorskip("pettingzoo")

    class Agents(pettingzoo.ParallelEnv):
        metadata, render_mode = {}, None

        def __init__(self):
            self.env, self.possible_agents = Counting(3), ["a", "b"]

        def observation_space(self, agent):
            return Counting.observation_space

        def action_space(self, agent):
            return Counting.action_space

        def reset(self, seed=None, options=None):
            self.agents = ["a", "b"]
            return dict.fromkeys("ab", self.env.reset()[0]), {"a": {}, "b": {}}

        def step(self, actions):
            return *(dict.fromkeys("ab", value) for value in self.env.step(1)[:4]), {"a": {}, "b": {}}

    return supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(Agents()), 2, 0, base_class)


def test_supersuits_gymnasium_vector_env():
    envs = counting_agents("gymnasium")
    envs = IntrinsicReward(envs, Spy(envs))
    assert seen(envs) == envs.bonus.of(3) == truth(3, 6)


@pytest.mark.filterwarnings("ignore:The `render_mode` attribute")
def test_supersuits_sb3_vector_env():
    pytest.importorskip("stable_baselines3")
    rows = seen(sb3_wrapper(counting_agents("stable_baselines3")))
    assert [(row[0], row[5], row[6]) for row in rows] == [(row[0], row[5], row[6]) for row in truth(3, 6)]


@pytest.mark.filterwarnings("ignore")
def test_a_frozen_wrapper_passes_gymnasiums_checker_and_its_spec_makes_another():
    env = gym.make("MountainCar-v0")
    env = IntrinsicReward(env, RND(env), update_every=7, frozen=True)
    check_env(env)
    twin = gym.make(env.spec)
    assert twin.frozen
    assert twin.bonus is env.bonus
    assert not twin.has_wrapper_attr("compute_reward")


class Goal(gym.Env):
    """Walks right by itself. The goal is out of reach, so the task pays -1 until HER relabels it."""

    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(0, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = gym.spaces.Discrete(2)

    def view(self):
        position = np.float32([self.x])
        return {"observation": position, "achieved_goal": position, "desired_goal": np.float32([9])}

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return self.view(), {}

    def step(self, action):
        self.x += 1
        return self.view(), -1.0, False, self.x == 4, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal != desired_goal).any(-1).astype(np.float32)


class Position(BaseReward):
    beta, rwd_norm_type = 1.0, "none"

    def bonus(self, batch):
        return 10 * self.reader.observations.unpack(batch.next_observations.rows)["observation"][:, 0]


def hindsight(wrapper, **options):
    sb3 = pytest.importorskip("stable_baselines3")
    from offtrail.integrations.sb3 import VecIntrinsicReward

    if wrapper == "single":
        env = IntrinsicReward(Goal(), Position(Goal()))
    else:
        env = VecIntrinsicReward(sb3.common.vec_env.DummyVecEnv([Goal] * 2), Position(Goal()))
        env = sb3.common.vec_env.VecNormalize(env) if wrapper == "normalised" else env
    buffer = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": options, "buffer_size": 64}
    return sb3.DQN("MultiInputPolicy", env, learning_starts=16, batch_size=8, seed=0, **buffer).learn(32)


@pytest.mark.parametrize("wrapper", ["single", "vector", "normalised"])
def test_relabelled_rewards_keep_the_bonus(wrapper):
    samples = hindsight(wrapper, copy_info_dict=True).replay_buffer.sample(200)
    reached = samples.next_observations["achieved_goal"]
    missed = (reached != samples.next_observations["desired_goal"]).float()
    assert 0.2 < missed.mean() < 0.8
    assert samples.rewards.tolist() == (10 * reached - missed).tolist()


@pytest.mark.parametrize("wrapper", ["single", "vector"])
def test_relabelling_without_the_infos_says_what_to_change(wrapper):
    with pytest.raises(InputError, match="copy_info_dict"):
        hindsight(wrapper)
