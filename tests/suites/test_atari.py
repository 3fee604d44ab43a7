"""Atari on the real emulator, against Gymnasium's own preprocessing."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from offtrail.core.errors import InputError
from offtrail.envs import Collector, find_task, make
from offtrail.envs.suites.atari import AtariEnv, AtariOptions, LongAtariEnv

pytest.importorskip("ale_py")

MONTEZUMA = "ALE/MontezumaRevenge-v5"
PLAIN = {"repeat_action_probability": 0, "noop_max": 0}


def play(envs, actions):
    return [envs.step(action) for action in actions]


@pytest.mark.parametrize("game", [MONTEZUMA, "ALE/Seaquest-v5"])
def test_a_whole_game_matches_gymnasium(game):
    task = find_task(game, PLAIN | {"ram": True})
    envs = task.make(1, 0)
    console = gym.make(game, frameskip=1, repeat_action_probability=0)
    reference = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(console, noop_max=0), 4)
    first, info = envs.reset(seed=0)
    expected, _ = reference.reset(seed=0)
    np.testing.assert_array_equal(first[0], expected)
    lives, deaths, score, rng = info["lives"][0], 0, 0, np.random.default_rng(1)
    while True:
        action = rng.integers(18, size=1)
        observations, rewards, terminateds, truncateds, info = envs.step(action)
        expected, reward, terminated, truncated, theirs = reference.step(action[0])
        assert (rewards[0], terminateds[0], truncateds[0]) == (reward, terminated, truncated)
        own = info["final_info"] if terminated else info
        assert own["lives"][0] == theirs["lives"]
        np.testing.assert_array_equal(own["ram"][0], console.unwrapped.ale.getRAM())
        deaths += task.died(rewards, terminateds, truncateds, info)[0]
        score += reward
        if terminated:
            break
        np.testing.assert_array_equal(observations[0], expected)
    # Gymnasium's newest frame is stale on the last step; the older three are right.
    np.testing.assert_array_equal(info["final_obs"][0][:3], expected[:3])
    assert deaths == lives == info["lives"][0] > 1
    assert (observations[0] == observations[0][0]).all()
    assert game == MONTEZUMA or score >= 20  # one fish: the reward is not clipped


def test_truncation_keeps_the_last_observation_and_is_no_death():
    task = find_task("ALE/Freeway-v5", PLAIN | {"max_num_frames_per_episode": 40})
    short, long = Collector(task.make(2, 0), 0, task), make("ALE/Freeway-v5", 2, **PLAIN)
    up = np.ones(2, int)
    for _ in range(10):
        step, (expected, *_) = short.step(short.maker.action_codec.pack(up, (2,))), long.step(up)
    assert step.truncateds.all()
    assert not step.terminateds.any()
    np.testing.assert_array_equal(short.maker.observation_codec.unpack(step.next_observations), expected)
    assert not task.died(step.rewards, step.terminateds, step.truncateds, short.info).any()
    assert "ram" not in short.info
    assert task.clip_rewards


def test_with_memory_it_shows_the_frames_of_earlier_steps_also_after_a_restore():
    plain, long = AtariEnv("seaquest", AtariOptions()), LongAtariEnv("seaquest", AtariOptions(memory=3))
    frames = [plain.reset(seed=0)[0][-1]] * 10
    long.reset(seed=0)
    for step, action in enumerate(np.random.default_rng(0).integers(18, size=60)):
        if step == 40:
            state = long.state_dict()
            play(long, [2] * 5)
            long.load_state_dict(state)
        frames.append(plain.step(action)[0][-1])
        assert np.array_equal(long.step(action)[0], [frames[-1 - age] for age in (9, 6, 3, 1, 0)])
    assert len(state["frames"]) < np.asarray(frames[:10]).nbytes / 4


def test_a_task_takes_the_memory_to_its_search():
    task = find_task(MONTEZUMA, {"memory": 8})
    for each in (task, task.with_cells("ram")):
        with closing(each.make(1, 0)) as envs:
            assert envs.reset(seed=0)[0].shape == (1, 5, 84, 84)


def test_with_one_life_the_first_death_ends_the_game():
    task = find_task("ALE/MontezumaRevenge-v5", {"one_life": True})
    collector, rng = Collector(task.make(1, 0), 0, task), np.random.default_rng(0)
    while not collector.finished:
        step = collector.step(collector.maker.action_codec.sample(1, rng))
    assert step.terminateds[0]
    assert task.died(step.rewards, step.terminateds, step.truncateds, collector.info)[0]
    assert (collector.info["final_info"]["lives"][0], collector.info["lives"][0]) == (5, 6)


def test_the_end_of_freeways_clock_is_no_death():
    task = find_task("ALE/Freeway-v5")
    envs = task.make(1, 0)
    envs.reset(seed=0)
    for _ in range(2048):
        _, rewards, terminateds, truncateds, info = envs.step([1])
        assert not task.died(rewards, terminateds, truncateds, info)[0]
        if terminateds[0]:
            break
    assert terminateds[0]


def test_a_quarter_of_the_frames_keep_the_last_action():
    class Spy:
        def __init__(self, ale):
            self.ale, self.acts = ale, []

        def act(self, action):
            self.acts.append(action.value)
            return 0

        def __getattr__(self, name):
            return getattr(self.ale, name)

    env = AtariEnv("seaquest", AtariOptions())
    env.reset(seed=0)
    env.ale = spy = Spy(env.ale)
    wanted = np.arange(1000) % 18
    play(env, wanted)
    late = (np.reshape(spy.acts, (-1, 4)) != wanted[:, None]).mean(0)
    assert late[0] == pytest.approx(0.25, abs=0.04)
    assert late[1] == pytest.approx(0.25**2, abs=0.025)


def test_seeds_workers_and_saved_states_give_the_same_games():
    options = {"ram": True, "max_num_frames_per_episode": 200}
    here, apart = make(MONTEZUMA, 2, 3, **options), make(MONTEZUMA, 2, 4, threads=2, **options)
    actions = np.random.default_rng(0).integers(18, size=(80, 2))
    play(apart, actions[:9])
    for envs in (here, apart):
        envs.reset(seed=5)
    expected = play(here, actions[:20])
    state = here.state_dict()
    expected += play(here, actions[20:])
    got = play(apart, actions[:20])
    play(apart, actions[:7])
    apart.load_state_dict(state)
    got += play(apart, actions[20:])
    assert data_equivalence(got, expected, exact=True)
    assert any(step[3].any() for step in got)
    assert [frame.shape for frame in apart.render()] == [(210, 160, 3)] * 2
    apart.close()


@pytest.mark.parametrize(
    ("game", "options", "words"),
    [
        ("ALE/Freway-v5", {}, "ALE/Freeway-v5"),
        ("ale/freeway-v5", {}, "ALE/Freeway-v5"),
        (MONTEZUMA, {"rma": True}, "task.options.ram"),
        (MONTEZUMA, {"repeat_action_probability": 25}, "at most 1"),
        (MONTEZUMA, {"max_num_frames_per_episode": 8}, "noop_max"),
    ],
)
def test_mistakes_are_named(game, options, words):
    with pytest.raises(InputError, match=words):
        find_task(game, options)
