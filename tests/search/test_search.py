import signal
import sys

import gymnasium as gym
import numpy as np
import pytest
import search_envs as worlds
from search_envs import Corridor, replayed, search_of, solve

from offtrail import InputError
from offtrail.core.state import decode, encode
from offtrail.envs.restoring import NotRepeatable
from offtrail.search.paths import PathTree


@pytest.mark.parametrize(
    ("env", "steps", "restoring"),
    [
        ("TrapDeepSea20-v0", 6000, "copy"),
        ("TrapSnakeUnits-v0", 15_000, "copy"),
        ("TrapRoomsLure-v0", 12_000, "copy"),
        ("TrapRoomsNoise-v0", 12_000, "copy"),
        (worlds.Sealed, 5000, "replay"),
        ("MiniGrid-KeyCorridorS4R3-v0", 100_000, "copy"),
        ("MiniGrid-Dynamic-Obstacles-8x8-v0", 20_000, "copy"),
        ("Maze-B-v0", 100_000, "copy"),
        (worlds.Copyable, 2000, "copy"),
        (worlds.Forgetful, 5000, "replay"),
        (worlds.Masked, 2000, "copy"),
        (worlds.TwoLevers, 5000, "copy"),
        (lambda: gym.make_vec("offtrail.envs.traps:TrapDeepSea10-v0", 1), 2000, "copy"),
    ],
)
def test_it_finds_a_path_that_a_fresh_env_repeats(env, steps, restoring):
    search = search_of(env)
    path = solve(search, steps)
    assert search.restoring == restoring
    assert replayed(env, path) == (path.rewards.tolist(), True)
    assert path.score > 0.1
    assert 0 < search.steps_to_first_reward <= search.steps


@pytest.mark.parametrize("env", [Corridor, worlds.Sealed, worlds.Copyable, worlds.Forgetful])
def test_every_step_is_counted(env):
    Corridor.steps, search = 0, search_of(env)
    search.advance(800)
    search.begin()
    search.advance(200)
    assert search.steps == Corridor.steps


def test_it_is_exhausted_and_goes_on_shortening_the_path():
    search = search_of("TrapRooms-v0")
    first = solve(search, 12_000)
    assert not search.exhausted
    search.advance(30_000, until=lambda: search.exhausted)
    assert search.exhausted
    search.advance(6000)
    assert 58 <= len(search.best) <= 66 < len(first)
    assert search.archive.cells in range(285, 6 * 49)


def test_position_cells_cross_rooms_that_look_alike():
    search = search_of("MiniGrid-MultiRoom-N12-S10-v0", cell="position")
    solve(search, 25_000)
    assert search.cells.privileged


def test_it_passes_gates_that_a_clock_opens():
    class Gate(Corridor):
        """Each move forward works only at one moment in six, and otherwise ends the episode."""

        length, limit = 12, 90

        def step(self, action):
            if action == 1 and self.t % 6 != self.x % 2:
                return self.observe(), 0.0, True, False, {"is_success": False}
            return super().step(action)

        def move(self, action):
            return int(action == 1)

        def extra(self):
            return self.t % 6

    solve(search_of(Gate), 40_000)


def test_after_a_stall_the_cells_show_the_clock_that_a_late_door_needs():
    class Door(Corridor):
        length, limit = 12, 400

        def move(self, action):
            return 0 if action == 1 and self.x == 11 and self.t < 200 else super().move(action)

        def extra(self):
            return self.t

    search = search_of(Door)
    solve(search, 20_000)
    assert search.cells.level > 0


def test_a_later_visit_replaces_an_entry_that_is_lost_to_a_hazard():
    class Hazard(Corridor):
        """Whoever reaches its middle early is lost, which the cells do not show."""

        length, limit = 8, 200

        def step(self, action):
            if self.x == 4 and self.t < 20:
                return self.observe(), 0.0, True, False, {"is_success": False}
            return super().step(action)

    search, fixed = (search_of(Hazard, cell=lambda observation, _: int(observation[0])) for _ in range(2))
    solve(search, 4000)
    fixed.archive.store.totals["varies"] = False
    fixed.advance(4000)
    assert not fixed.solved


def test_a_reward_near_the_start_does_not_use_up_the_episode():
    assert solve(search_of(worlds.Fountain), 6000).score >= 5


def test_a_known_path_is_tried_first_under_the_next_seed():
    search = search_of("TrapDeepSea20-v0", explorers=4)
    first = solve(search, 6000)
    search.begin(known=[first])
    assert not search.solved
    solve(search, 100)
    assert [path.success for path in search.paths] == [True, True]
    assert search.paths[0].seed != search.paths[1].seed


def test_a_policy_explores():
    class Long(Corridor):
        action_space, length, limit = gym.spaces.Discrete(500), 20, 200

    search = search_of(Long, keywords={"policy": lambda rows, masks: np.ones((len(rows), 1), int)})
    solve(search, 2000)
    alone = search_of(Long)
    alone.advance(2000)
    assert not alone.solved


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (worlds.GlobalNumpy, "first observation differed. It draws from the global np.random"),
        (worlds.GlobalRandom, "reward of step 1 differed. It draws from the global random module"),
        (worlds.Unseeded, "reset ignores the seed"),
        (worlds.OwnGenerator, "self.rng"),
    ],
)
def test_an_env_that_does_not_repeat_is_refused_with_the_cause(env, cause):
    search = search_of(env)
    with pytest.raises(NotRepeatable, match=cause):
        search.advance(20_000)
    assert search.steps < 200


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (worlds.Ageing, "keep something from earlier episodes"),
        (worlds.SeedsGlobally, "global np.random, which its copies share"),
        (worlds.SharedPosition, "share it with its copies"),
    ],
)
def test_an_env_that_repeats_only_when_new_or_alone_is_searched_so(env, cause):
    search, loaded = search_of(env), search_of(env)
    search.advance(1500)
    loaded.load_state_dict(search.state_dict())
    loaded.advance(1500)
    path = loaded.deepest()
    assert (loaded.restorer.num_envs, len(path) > 20) == (1, True)
    assert replayed(env, path) == (path.rewards.tolist(), False)
    with pytest.raises(NotRepeatable, match=cause):
        search_of(env, keywords={"alone": False}).advance(8000)


@pytest.mark.parametrize(
    ("held", "restoring"), [({1, 2}, "copy"), (signal.SIGINT, "copy"), (object(), "replay")]
)
def test_whatever_a_state_comes_to_hold_the_search_goes_on_and_saves(held, restoring):
    class Holding(worlds.Copyable):
        def state_dict(self):
            return super().state_dict() | {"held": held if self.x >= 15 else None}

        def load_state_dict(self, state):
            assert state["held"] in (None, held)
            super().load_state_dict(state)

    search, loaded = search_of(Holding), search_of(Holding)
    for _ in range(40):
        search.advance(25)
        state = decode(encode(search.state_dict()))
    loaded.load_state_dict(state)
    solve(loaded, 5000)
    assert loaded.restoring == restoring


@pytest.mark.parametrize(("megabytes", "restoring"), [(1, "copy"), (0.1, "replay")])
def test_states_that_grow_stay_within_the_stated_memory(megabytes, restoring):
    class Growing(worlds.Copyable):
        length = limit = 10_000

        def state_dict(self):
            return super().state_dict() | {"history": np.zeros(100 * min(self.x, 25))}

    search, sizes = search_of(Growing, max_megabytes=megabytes, cell="observation"), []
    search.advance(4000, until=lambda: sizes.append(sum(map(sys.getsizeof, search.archive.items[:200]))))
    assert search.restoring == restoring
    assert 0.1 * megabytes < max(sizes) / 1e6 <= megabytes
    assert search.archive.cells < search.archive.found or restoring == "replay"


def test_a_long_rewarded_episode_does_not_rebuild_its_path_at_each_step(monkeypatch):
    class Surviving(Corridor):
        length = limit = 10_000

        def pay(self, there):
            return 1.0

    built, path = [], PathTree.path
    monkeypatch.setattr(PathTree, "path", lambda tree, node: built.append(node) or path(tree, node))
    search = search_of(Surviving, restore="replay")
    search.advance(3000, until=lambda: search.solved or search.exhausted)
    assert len(built) < 50 < 500 < search.best.score == len(search.best)


def test_a_success_that_counts_at_any_step_is_found_in_mid_episode():
    class Passing(Corridor):
        def step(self, action):
            observation, *_ = super().step(action)
            return observation, 0.0, False, self.t >= 59, {"success": self.x == 10}

    path = solve(search_of(Passing), 2000)
    assert (path.success, path.ended) == (True, False)


def test_copying_is_refused_when_it_is_demanded_and_wrong():
    with pytest.raises(InputError, match="state_dict leaves something out"):
        search_of(worlds.Forgetful, restore="copy").advance(2000)
    with pytest.raises(InputError, match=r"env\.place is a c_int"):
        search_of(worlds.Sealed, restore="copy").begin()


def test_a_copy_includes_gymnasiums_time_limit():
    search = search_of(lambda: gym.wrappers.TimeLimit(worlds.Copyable(), 15))
    search.advance(1500)
    assert (search.restoring, search.solved, len(search.best)) == ("copy", False, 15)


@pytest.mark.parametrize("env", ["MiniGrid-MultiRoom-N6-v0", worlds.Masked, "TrapSnake-v0", worlds.Sealed])
def test_a_loaded_search_goes_on_as_the_saved_one(env):
    search, loaded = search_of(env), search_of(env, 0)
    search.advance(900)
    loaded.load_state_dict(search.state_dict())
    assert (loaded.steps == search.steps) == (search.restoring == "copy")
    for each in (search, loaded):
        each.advance(1200)
    assert search.archive.entries.tobytes() == loaded.archive.entries.tobytes()


def test_a_small_archive_stays_within_its_limit_and_its_paths_stay_right():
    env, sizes = "MiniGrid-ObstructedMaze-2Dlhb-v1", []
    search = search_of(env, max_cells=400)
    search.advance(60_000, until=lambda: sizes.append(len(search.archive)))
    assert max(sizes) <= 400 < search.archive.found
    path = search.best or search.deepest()
    assert replayed(env, path) == (path.rewards.tolist(), path.ended)


def test_worker_processes_find_the_same_as_one():
    found = []
    for threads in (1, 2):
        search = search_of(worlds.Masked, explorers=4, keywords={"threads": threads})
        found.append(solve(search, 2000).actions)
        search.close()
    assert np.array_equal(*found)


def test_the_users_function_gives_the_cells():
    search = search_of(Corridor, keywords={"cell": lambda observation, info: observation[0] // 5})
    search.advance(1500)
    assert search.archive.cells == 5
