"""Given one layout and the same actions, the compiled tasks do exactly what `minigrid` does."""

import random
from itertools import islice

import numpy as np
import pytest
from grid import planner
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from offtrail.envs.grid import GRID_IDS, GridVectorEnv, make_reference, placing
from offtrail.envs.grid import codes as c

draw = njit(lambda stream, low, high: placing.draw(stream, low, high))
TOGGLES = {(2, 0): "unlocked", (2, 2): "stayed locked", (1, 0): "opened", (0, 1): "closed"}
UNLOCKING = {"took key", "dropped key", "unlocked", "stayed locked"}
MUST_SEE = {
    "DoorKey": UNLOCKING,
    "KeyCorridor": UNLOCKING | {"opened", "took ball"},
    "LockedRoom": UNLOCKING | {"opened"},
    "Unlock": UNLOCKING,
    "UnlockPickup": {"took box"},
    "Blocked": {"dropped ball"},
    "ObstructedMaze": UNLOCKING | {"took ball"},
    "Dlh": {"box gave key", "took box", "dropped box"},
    "Q-": {"box gave key", "dropped ball"},
    "Full": {"box gave key", "dropped ball"},
    "MultiRoom": {"opened"},
    "MultiRoom-N2": {"closed", "timed out"},
    "FourRooms": {"timed out"},
    "Lava": {"lava"},
    "DistShift": {"lava"},
    "Dynamic": {"crashed"},
    "NoisyTV": {"watched"},
}


def snapshot(world):
    ahead = world.grid.get(*world.front_pos)
    return world.carrying, ahead, ahead.encode()[2] if ahead and ahead.type == "door" else None


def happenings(world, before, action, reward, terminated, truncated):
    """What a step did, read from `minigrid`'s own objects."""
    (held, ahead, door), (holds, now_ahead, door_now) = before, snapshot(world)
    if holds is not held:
        yield f"took {holds.type}" if holds else f"dropped {held.type}"
    if action == c.TOGGLE and door is not None:
        yield TOGGLES[door, door_now]
    if action == c.TOGGLE and ahead and ahead.type == "box":
        yield f"box gave {now_ahead.type if now_ahead else 'nothing'}"
    if terminated:
        yield "won" if reward > 0 else "crashed" if reward < 0 else "lava"
    if truncated:
        yield "timed out"


def play_both(env_id, layout_seed, choose, steps=400):
    """Play one episode in both, comparing everything. Returns what happened in it."""
    envs = GridVectorEnv(env_id, 1, seed=layout_seed, layout_seed=layout_seed)
    reference = make_reference(env_id, layout_seed=layout_seed)
    world = reference.unwrapped
    (views, info), (first_view, first_info) = envs.reset(), reference.reset()
    assert envs.grid_shape == (world.height, world.width)
    assert envs.single_action_space == reference.action_space
    assert envs.single_observation_space == reference.observation_space

    def compare(views, info, view, expected):
        assert np.array_equal(views[0], view)
        assert info["position"][0].tolist() == expected["position"].tolist()
        assert info["cell"][0] == expected["cell"]

    compare(views, info, first_view, first_info)
    # minigrid moves its obstacles by its own rules, on a copy of the compiled env's random stream.
    stream = envs.state_dict()["states"][0]
    world._rand_int = lambda low, high: draw(stream, low, high)
    seen = set()
    for action in islice(choose(envs), steps):
        before = snapshot(world)
        view, reward, terminated, truncated, expected = reference.step(action)
        views, rewards, terminateds, truncateds, info = envs.step([action])
        assert (rewards[0], terminateds[0], truncateds[0]) == (reward, terminated, truncated)
        seen.update(happenings(world, before, action, reward, terminated, truncated))
        if terminated or truncated:
            compare(views, info, first_view, first_info)
            views, info = info["final_obs"], info["final_info"]
        if "NoisyTV" in env_id and action == c.WATCH_TV:
            seen.add("watched")
            view[:, : c.TV_ROWS, 1] = views[0, :, : c.TV_ROWS, 1]  # each draws its own colours
        compare(views, info, view, expected)
        if terminated or truncated:
            break
    return seen


def planned(seed, noise):
    return lambda envs: planner.actions(envs, random.Random(seed), noise)


@pytest.mark.parametrize("env_id", GRID_IDS)
def test_every_task_matches_through_all_its_events(env_id):
    wanted = {"won"}.union(*(events for part, events in MUST_SEE.items() if part in env_id))
    seen = set()
    for seed in range(60):
        noise, steps = [(0.02, 2000), (0.15, 400), (0.3, 400), (0.8, 200)][seed % 4]
        seen |= play_both(env_id, seed, planned(seed, noise), steps)
        if seed >= 3 and wanted <= seen:
            break
    assert wanted - seen == set()


@given(
    st.sampled_from([name for name in GRID_IDS if "N12" not in name]),
    st.integers(0, 2**32),
    st.integers(0, 2**32),
    st.floats(0, 0.6),
)
def test_any_layout_and_player_match(env_id, layout_seed, seed, noise):
    play_both(env_id, layout_seed, planned(seed, noise), steps=200)


def test_opening_the_wanted_box_destroys_it():
    def vandal(envs):
        for action in planner.actions(envs, random.Random(0), 0):
            views, _ = envs.reset(options={"reset_mask": np.array([False])})  # only looks
            yield c.TOGGLE if views[0, 3, 5, 0] == c.BOX else action

    seen = play_both("MiniGrid-UnlockPickup-v0", 0, vandal)
    assert {"box gave nothing", "timed out"} <= seen
    assert "won" not in seen


def test_a_win_on_the_last_step_is_both_terminated_and_truncated():
    moves = [c.WATCH_TV] * 95 + [c.FORWARD, c.FORWARD, c.RIGHT, c.FORWARD, c.FORWARD]
    assert play_both("MiniGrid-Empty-5x5-v0", 0, lambda envs: moves) == {"won", "timed out"}
