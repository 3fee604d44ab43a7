import random

import gymnasium as gym
import numpy as np
import pytest
from search_envs import Copyable, Corridor, search_of, solve

from offtrail.envs import find_task
from offtrail.envs.restoring import Starts, make_restorer
from offtrail.search import Path
from offtrail.search.walks import Walk


def state_before(task, path, step):
    restorer = make_restorer(task)
    Walk(restorer, path.seed, path.actions[:step])
    return restorer.copy(np.arange(1))[0]


@pytest.mark.parametrize("env", ["TrapSnake-v0", "MiniGrid-DoorKey-16x16-v0"])
def test_an_env_starts_a_seeds_episode_and_then_new_ones(env):
    task = find_task(env)
    expected = task.make(1, 0).reset(seed=7)[0][0]
    envs = task.make(3, 0)
    envs.reset(seed=100)
    starts, following = Starts(task, envs), set()
    for _ in range(6):
        observations, _, mask = starts.begin(1, 7)
        assert np.array_equal(observations[1], expected)
        assert mask.tolist() == [False, True, False]
        following.add(envs.reset(options={"reset_mask": mask})[0][1].tobytes())
    assert len(following) >= 4


@pytest.mark.parametrize("env", ["MiniGrid-DoorKey-8x8-v0", "Maze-B-v0"])
def test_an_env_goes_on_from_a_state_along_a_path(env):
    task, path = find_task(env), solve(search_of(env), 100_000)
    envs = task.make(2, 0)
    envs.reset(seed=1)
    starts = Starts(task, envs)
    starts.place(0, state_before(task, path, -5), steps_left=5)
    starts.place(1, state_before(task, path, -6), steps_left=5)
    for t in range(5):
        _, rewards, _, truncateds, _ = envs.step(path.actions[[t - 5, t - 6], 0])
    assert (rewards[0] > 0, rewards[1], truncateds[1]) == (True, 0, True)


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("name", ["np_random", "dice"])
def test_a_started_env_gets_new_draws_from_whichever_generator_it_has(kind, name):
    if (name, kind) == ("np_random", random.Random):
        kind = lambda seed: np.random.Generator(np.random.Philox(seed))  # noqa: E731

    class Rolling(Corridor):
        def reset(self, *, seed=None, options=None):
            setattr(self, name, kind(seed))
            return super().reset()

        def extra(self):
            return getattr(self, name).random()

        def state_dict(self):
            return {"x": self.x, "t": self.t} | ({"dice": self.dice} if name == "dice" else {})

        def load_state_dict(self, state):
            vars(self).update(state)

    task = find_task(Rolling)
    envs = task.make(1, 0)
    envs.reset(seed=0)
    starts, draws = Starts(task, envs), {"repeated": set(), "refreshed": set(), "placed": set()}
    state = state_before(task, Path(7, np.ones((3, 1), int), np.zeros(3)), 2)
    for how in [*draws] * 3:
        starts.place(0, state) if how == "placed" else starts.begin(0, 7)
        if how == "refreshed":
            starts.refresh(0)
        draws[how].add(envs.step(np.array([1]))[0][0, 1])
    assert [len(each) for each in draws.values()] == [1, 3, 3]


def test_a_users_env_goes_on_with_its_time_limit_moved():
    def make():
        return gym.wrappers.TimeLimit(Copyable(), 55)

    task, path = find_task(make), solve(search_of(make), 3000)
    envs = task.make(2, 0)
    envs.reset(seed=1)
    starts = Starts(task, envs)
    starts.place(1, state_before(task, path, -1), steps_left=2)
    assert envs.apply(1, lambda env: env.unwrapped.x) == 24
    assert [envs.step(np.array([0, 0]))[3].tolist() for _ in range(2)] == [[False, False], [False, True]]
