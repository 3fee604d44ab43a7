"""Automatic cells take their size from the budget."""

import gymnasium as gym
import numpy as np
import pytest
from search_envs import search_of, solve

import offtrail
from offtrail import InputError


class Drifting(gym.Env):
    """Gathers speed, so that bins fitted to its first steps are far too small."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.t = np.zeros(2), np.zeros(2), 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.speed = 0.99 * self.speed + action
        self.place, self.t = self.place + self.speed, self.t + 1
        return np.float32([*self.place, *self.speed]), 0.0, False, self.t >= 300, {}


def test_cells_grow_until_the_budget_can_return_to_them():
    free, bound = search_of(Drifting), search_of(Drifting, keywords={"budget": 8000})
    for search in (free, bound):
        search.advance(8000)
    assert bound.cells.level < 0 == free.cells.level
    assert bound.archive.cells <= 550 < 2000 < free.archive.cells

    level = bound.cells.level
    bound.begin()
    assert bound.cells.level == level


def test_a_search_goes_on_exactly_across_a_change_of_size():
    search, loaded = (search_of(Drifting, keywords={"budget": 8000}) for _ in range(2))
    search.advance(8000, until=lambda: search.cells.level < 0)
    search.advance(100)
    loaded.load_state_dict(search.state_dict())
    for each in (search, loaded):
        each.advance(8000, until=lambda each=each: each.cells.level < -1)
    assert loaded.cells.level == -2
    assert search.archive.entries.tobytes() == loaded.archive.entries.tobytes()


def test_the_cells_of_a_lattice_stay_exact():
    search = search_of("TrapDeepSea50-v0", keywords={"budget": 1000})
    solve(search, 12_000)
    assert (search.cells.level, search.archive.cells > 1000) == (0, True)


def test_the_command_passes_its_steps(tmp_path):
    assert offtrail.search(Drifting, steps=5000, out=tmp_path, progress=False).coverage <= 550


@pytest.mark.parametrize("budget", [0, -5, "1M"])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(InputError, match="budget must be"):
        search_of(Drifting, keywords={"budget": budget})
