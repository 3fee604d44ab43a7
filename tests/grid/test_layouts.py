"""The compiled generators draw `minigrid`'s layouts, as often as it does.

LAYOUT_SAMPLES=10 in the environment makes the samples ten times as large, and adds the slowest task.
"""

import os

import gymnasium as gym
import numpy as np
import pytest
from grid.planner import MOVES, solvable
from hypothesis import given
from hypothesis import strategies as st
from minigrid.envs import MultiRoomEnv
from scipy.stats import binom

from offtrail.envs.grid import GRID_IDS, GridVectorEnv, make_reference
from offtrail.envs.grid import codes as c
from offtrail.envs.grid.convert import read_layout
from offtrail.envs.grid.layouts import multiroom
from offtrail.envs.grid.tasks import TASKS

SCALE = int(os.environ.get("LAYOUT_SAMPLES", "1"))
SLOW = {"N12-S10": 40, "N10-S10": 80, "S8R5": 100, "S9R6": 60, "S10R7": 60}
UNSOLVABLE = [f"MiniGrid-ObstructedMaze-{name}-v0" for name in ["2Dlhb", "1Q", "2Q"]]
FAMILIES = "Empty FourRooms DoorKey MultiRoom KeyCorridor LockedRoom Dynamic Unlock BlockedUnlock"
FAMILIES += " ObstructedMaze LavaGap LavaCrossing SimpleCrossing DistShift"


def compiled_layouts(env_id, count):
    envs = GridVectorEnv(env_id, count, seed=1)
    envs.reset()
    envs.reset()  # over a used grid
    saved = envs.state_dict()
    return saved["grids"], saved["states"]


def minigrid_layouts(world, count):
    layouts = []
    for seed in range(count):
        world.reset(seed=seed)
        layouts.append(read_layout(world))
    return tuple(map(np.stack, zip(*layouts, strict=True)))


def measures(grids, states):
    """Whole numbers that describe each layout: where things are, alone and relative to each other."""
    count, _, width = grids.shape
    everyone, flat = np.arange(count), grids.reshape(count, -1)
    x, y, heading = states[:, [c.X, c.Y, c.HEADING]].T
    dx, dy = np.array(MOVES)[heading].T
    found = {"x": x, "y": y, "heading": heading, "ahead": grids[everyone, y + dy, x + dx] & c.KIND_BITS}
    found["under"] = grids[everyone, y, x]
    shapes = flat & ~(c.COLOUR_BITS | 7 << c.INSIDE_SHIFT)
    earlier = {"agent": (x, y, 0)}
    for shape in np.flatnonzero(np.bincount(shapes.ravel())):
        mask = shapes == shape
        found[shape, "count"] = mask.sum(1)
        for end, at in [("first", mask.argmax(1)), ("last", flat.shape[1] - 1 - mask[:, ::-1].argmax(1))]:
            (y, x), tile = np.divmod(at, width), flat[everyone, at]
            inside = tile >> c.INSIDE_SHIFT
            colour = np.where(inside, inside - 1, tile >> c.COLOUR_SHIFT & 7)
            found[shape, end, "x"], found[shape, end, "y"], found[shape, end, "colour"] = x, y, colour
            found[shape, end, "own colour"] = tile >> c.COLOUR_SHIFT & 7
            for other, (other_x, other_y, other_colour) in earlier.items():
                found[shape, end, other, "distance"] = abs(x - other_x) + abs(y - other_y)
                found[shape, end, other, "same colour"] = (colour == other_colour).astype(int)
            earlier[shape, end] = x, y, colour
    return found


def chance_of_difference(ours, theirs):
    """The smallest p-value, Bonferroni-corrected, over each measure's CDF and each kind at each tile."""
    mine, other = measures(*ours), measures(*theirs)
    assert mine.keys() == other.keys()
    hits = [[], []]
    for name in mine:
        size = max(mine[name].max(), other[name].max()) + 1
        for side, values in zip(hits, [mine[name], other[name]], strict=True):
            side.append(np.bincount(values, minlength=size).cumsum())
    for side, (grids, _) in zip(hits, [ours, theirs], strict=True):
        kinds = (grids & c.KIND_BITS).astype(np.uint8)
        side += [(kinds == kind).sum(0).ravel() for kind in range(c.EMPTY, c.LAVA + 1)]
    ours_hit, theirs_hit = np.unique([np.concatenate(side) for side in hits], axis=1)
    count = len(theirs[0])
    share = (ours_hit + theirs_hit) / (len(ours[0]) + count)
    tails = np.minimum(binom.cdf(theirs_hit, count, share), binom.sf(theirs_hit - 1, count, share))
    return 2 * tails.min() * len(tails)


def test_every_registered_id_of_the_families_is_compiled():
    starts = tuple(f"MiniGrid-{family}" for family in FAMILIES.split())
    registered = {name for name in gym.registry if name.startswith(starts)}
    assert registered <= set(GRID_IDS)
    assert len(GRID_IDS) == len(registered) + 6 + 2


@pytest.mark.parametrize("env_id", GRID_IDS)
def test_rules_are_minigrids(env_id):
    task, world = TASKS[env_id], make_reference(env_id).unwrapped
    assert (task.limit, task.see_through) == (world.max_steps, world.see_through_walls)
    assert task.obstacles == getattr(world, "n_obstacles", 0)


@pytest.mark.parametrize(
    "env_id", [name for name in GRID_IDS if "NoisyTV" not in name and (SCALE > 1 or "N12" not in name)]
)
def test_distribution_is_minigrids(env_id):
    count = SCALE * next((count for part, count in SLOW.items() if part in env_id), 200)
    theirs = minigrid_layouts(make_reference(env_id).unwrapped, count)
    assert chance_of_difference(compiled_layouts(env_id, 8 * count), theirs) > 1e-3


def chains(rooms, largest, count):
    grids, states = np.zeros((count, 25, 25), np.int16), np.zeros((count, c.OBSTACLES), np.int64)
    states[:, c.RANDOM] = np.random.default_rng(0).integers(2**63, size=count)
    for grid, state in zip(grids, states, strict=True):
        multiroom.multi_room(grid, state, rooms, largest)
    return grids, states


def test_twelve_small_rooms_are_minigrids_and_the_comparison_can_tell():
    theirs = minigrid_layouts(MultiRoomEnv(12, 12, 6), 200)
    assert chance_of_difference(chains(12, 6, 1600), theirs) > 1e-3
    assert chance_of_difference(chains(12, 7, 1600), theirs) < 1e-6


rectangles = st.tuples(st.integers(0, 14), st.integers(0, 14), st.integers(4, 10), st.integers(4, 10))


@given(st.lists(rectangles, max_size=10), st.integers(4, 10), st.integers(4, 10))
def test_packed_edges_agree_with_plain_comparisons(older, width, height):
    edges = [(x, y, x + w, y + h) for x, y, w, h in older]
    packed = tuple(sum(edge[i] << multiroom.LANE * lane for lane, edge in enumerate(edges)) for i in range(4))
    for x in range(-2, 25):
        for y in range(-2, 25):
            clear = all(x + width < x0 or x1 <= x or y + height < y0 or y1 <= y for x0, y0, x1, y1 in edges)
            inside = 0 <= x <= 25 - width and 0 <= y < 25 - height
            assert multiroom._fits(x, y, width, height, packed) == (clear and inside)


@pytest.mark.parametrize("env_id", sorted(set(GRID_IDS) - set(UNSOLVABLE)))
def test_layouts_are_solvable_and_vary_unless_fixed(env_id):
    grids, states = compiled_layouts(env_id, 100 * SCALE)
    assert all(map(solvable, grids, states))
    varies = (grids != grids[0]).any() or (states[:, :3] != states[0, :3]).any()
    assert GridVectorEnv(env_id, 1).fixed_layout == (not varies)


@pytest.mark.parametrize("env_id", UNSOLVABLE)
def test_obstructed_v0_keeps_minigrids_unsolvable_layouts(env_id):
    assert 0.85 < np.mean(list(map(solvable, *compiled_layouts(env_id, 300)))) < 1
