"""The cells that suites supply, on made-up memories and in the games."""

from contextlib import closing

import numpy as np
import pytest

from offtrail.cells.base import NOWHERE
from offtrail.envs import find_task, make
from offtrail.envs.registry import suite_of
from offtrail.poter import CurriculumSettings, PotER
from offtrail.search import Search

MONTEZUMA = {3: 1, 42: 77, 43: 235, 86: 255, 67: 15, 69: 15, 75: 15}  # the start, with every door shut
PITFALL = {1: 196, 97: 20, 105: 32, 113: 31}


def read(game, start, changes, kind="ram"):
    """What the changes lead to: the same cell, another cell, another region, or nowhere."""
    id = f"ALE/{game}-v5"
    cells, ram = suite_of(id).cells(id)[kind](None), np.zeros((2, 128), np.uint8)
    for row, values in zip(ram, (start, start | changes), strict=True):
        row[list(values)] = list(values.values())
    keys, regions = cells.locate(ram, {"ram": ram})
    assert keys[0] != NOWHERE
    if keys[1] == NOWHERE:
        return "nowhere"
    return "region" if regions[0] != regions[1] else "cell" if keys[0] != keys[1] else "same"


@pytest.mark.parametrize(
    ("changes", "for_search", "for_goals"),
    [
        ({42: 79, 0: 40, 58: 3}, "same", "same"),  # a pixel or two, the frame, the lives
        ({42: 80}, "cell", "cell"),
        ({43: 227}, "same", "cell"),
        ({3: 2}, "region", "cell"),
        ({57: 1}, "region", "cell"),  # the level
        ({65: 2}, "region", "cell"),  # a key
        ({65: 128}, "same", "cell"),  # the torch
        ({65: 32}, "region", "cell"),  # the sword
        ({67: 11}, "cell", "cell"),  # an open door
        ({67: 3, 69: 11}, "nowhere", "cell"),  # three keys spent
        ({86: 8}, "nowhere", "nowhere"),  # a jump
        ({88: 1}, "nowhere", "nowhere"),  # a fall
        ({55: 1}, "nowhere", "nowhere"),  # a death
        ({2: 6}, "nowhere", "nowhere"),  # ... in its last step
    ],
)
def test_what_changes_a_cell_of_montezuma(changes, for_search, for_goals):
    assert read("MontezumaRevenge", MONTEZUMA, changes) == for_search
    assert read("MontezumaRevenge", MONTEZUMA, changes, "position") == for_goals


def test_montezumas_map_tells_steps_and_scores_apart_and_ignores_the_lasers():
    cells, ram = (
        suite_of("ALE/MontezumaRevenge-v5").cells("ALE/MontezumaRevenge-v5")["ram"](None),
        np.zeros((6, 128), np.uint8),
    )
    for row, changes in zip(ram, ({}, {0: 40}, {42: 73}, {20: 1}, {86: 8}, {42: 149}), strict=True):
        values = MONTEZUMA | {3: 0} | changes
        row[list(values)] = list(values.values())
    first, later, beside, richer, jumping, leaving = cells.map_keys(ram, {"ram": ram}, 0)
    assert (later, jumping, leaving) == (first, NOWHERE, NOWHERE)
    assert len({first, beside, richer}) == 3


def test_the_phase_counts_in_a_room_with_lasers():
    assert read("MontezumaRevenge", MONTEZUMA | {3: 0}, {0: 40}) == "cell"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({97: 23}, "same"),
        ({97: 24}, "cell"),
        ({113: 30}, "cell"),
        ({1: 137}, "region"),
        ({103: 1}, "nowhere"),
    ],
)
def test_what_changes_a_cell_of_pitfall(changes, expected):
    assert read("Pitfall", PITFALL, changes) == expected


def play(game, actions):
    """The game's `ram` cells, and its memory after each action."""
    pytest.importorskip("ale_py")
    task = find_task(f"ALE/{game}-v5", {"noop_max": 0, "repeat_action_probability": 0.0}).with_cells(
        "ram", False
    )
    with closing(task.make(1, 0)) as envs:
        envs.reset(seed=0)
        ram = np.concatenate([envs.step(np.array([action]))[4]["ram"] for action in actions])
    return task.cells(task.id)["ram"](None), ram


def test_montezuma_starts_with_four_keys_to_find_and_a_fall_is_nowhere():
    cells, ram = play("MontezumaRevenge", [0] + [3] * 10)  # off the platform
    keys = cells.keys(ram, {"ram": ram})
    assert keys[0] != NOWHERE == keys[-1]
    ram[1, 65], ram[2, 67] = (
        2,
        ram[2, 67] & 0b11111011,
    )  # a key that is held counts as much as one that was used
    assert cells.ranks(ram[:3], {"ram": ram[:3]}).tolist() == [4, 3, 3]


def test_pitfalls_map_puts_the_next_screen_beside_the_first():
    cells, ram = play("Pitfall", [4] * 40)  # to the left
    x = cells.places(ram, {"ram": ram})[:, 0]
    assert (x[0] // 20, x[-1] // 20) == (127, 126)


@pytest.mark.parametrize(
    ("env", "cell"),
    [
        *(("MiniGrid-Empty-5x5-v0", cell) for cell in ("observation", "info", "position", "view")),
        ("Pictures/MiniGrid-Empty-5x5-v0", "pixels"),
        *(("ALE/Freeway-v5", cell) for cell in ("ram", "position")),
    ],
)
def test_a_name_means_the_same_cells_to_a_search_and_to_poter(env, cell):
    if game := env.startswith("ALE"):
        pytest.importorskip("ale_py")
    options = {"ram": True} if game else {}
    task = find_task(env, options)
    with closing(Search(task, cell=cell)) as search, closing(make(env, **options)) as envs:
        poter = PotER(envs, CurriculumSettings(cell=cell), task=task)
        poter.reset(seed=0)
    assert (type(search.cells), poter.cells.name, poter.cells.fitted) == (type(poter.cells), cell, True)
