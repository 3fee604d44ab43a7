"""The rules of search, for `ablation.py`. Each is tried on tasks on which it comes into play.

A "search" stops at its first success or at its target return, and a "search-replay" does so without copies of
the state. A "search-path" and a "search-time" take all their steps, and are judged by the best path's length
and by CPU time. The cells of a "search-view" or a "search-near" are made from what the agent sees.
A "coverage" is an untrained agent's run, judged by the number of its cells.
"""

from functools import partial
from typing import Any

from ablation_trials import Rule, Trial, among, third_party, traps, with_seeds

SELECTION, EXPLORERS = "search/selection.py", "search/explorers.py"
EPISODE, SEARCHING = "search/episode.py", "search/searching.py"


def trials(form: str, names: str, steps: int, seeds: int = 6, kind: str = "search", **settings: Any) -> list:
    return [Trial(kind, form.format(name), steps, settings, seeds) for name in names.split()]


TRAP, GRID, OTHER = "Trap{}-v0", "MiniGrid-{}", "real_envs:{}-v0"
BINNED = trials(TRAP, "Snake SnakeInertia RoomsSlippery KeyDoor", 30_000)
LURES = trials(TRAP, "RoomsLure RoomsLureCost", 30_000)
EXACT = (
    trials(TRAP, "DeepSea30 Bridge Lock", 30_000, 4)
    + trials(GRID, "ObstructedMaze-Full-v1 MultiRoom-N12-S10-v0 KeyCorridorS6R3-v0", 150_000, 10)
    + trials(OTHER, "JobShop", 15_000)
)
CONTROL = (
    trials("{}", "MountainCar-v0", 20_000, until_return=-199)
    + trials("{}", "Acrobot-v1", 20_000, until_return=-499)
    + trials("{}", "MountainCarContinuous-v0", 20_000, until_return=50)
)
SCORES = trials(OTHER, "MinAtarBreakout", 12_000, 4, until_return=10) + trials(
    OTHER, "BsuiteSwingup", 20_000, 4, until_return=10
)
PHYSICS = trials("{}", "PointMaze_Large-v3", 10_000, 4)
ALL = BINNED + LURES + EXACT + CONTROL
PATHS = (
    trials(TRAP, "RoomsLure Snake", 12_000, 4, "search-path", until_return=1e9)
    + trials(GRID, "KeyCorridorS6R3-v0 ObstructedMaze-Full-v1", 80_000, 4, "search-path", until_return=1e9)
    + trials("{}", "MountainCar-v0 Acrobot-v1", 12_000, 4, "search-path", until_return=1e9)
)
REPLAYED = trials(TRAP, "Snake RoomsLure KeyDoor DeepSea20", 100_000, 10, "search-replay", restore="replay")
NOT_STICKY = {"repeat_action_probability": 0.0}
GAME = trials("ALE/{}-v5", "MontezumaRevenge", 80_000, 3, until_return=2500, options=NOT_STICKY)
JUNGLE = trials("ALE/{}-v5", "Pitfall", 100_000, 3, until_return=1, options=NOT_STICKY)
HAZARDS = trials(GRID, "Dynamic-Obstacles-16x16-v0 Dynamic-Obstacles-8x8-v0", 150_000, 20)
BY_VIEW = partial(trials, kind="search-view")
VIEWS = BY_VIEW(
    GRID,
    "MultiRoom-N6-v0 KeyCorridorS4R3-v0 DoorKey-16x16-v0 ObstructedMaze-2Dlh-v0",
    100_000,
    cell="observation",
)
PICTURES = BY_VIEW(
    f"Pictures/{GRID}", "DoorKey-16x16-v0 KeyCorridorS4R3-v0 MultiRoom-N6-v0", 100_000, 12, cell="pixels"
)
SCREEN = BY_VIEW(
    "ALE/{}-v5", "MontezumaRevenge", 200_000, 3, until_return=400, cell="pixels", options=NOT_STICKY
)
JOINTS = trials(
    "shimmy:dm_control/{}-v0",
    "ball_in_cup-catch cartpole-swingup_sparse finger-spin",
    30_000,
    until_return=100,
)
JOINTS += trials(OTHER, "WindowOpen", 30_000, 4)

NEAR = trials(
    GRID,
    "MultiRoom-N6-v0 KeyCorridorS4R3-v0 KeyCorridorS6R3-v0 DoorKey-16x16-v0 LockedRoom-v0",
    1_000_000,  # well past the first stall
    20,
    "search-near",
    cell="view",
)
VELOCITIES = with_seeds(12, among(BINNED + SCORES + JOINTS, "Inertia Swingup ball_in_cup WindowOpen"))
MANY_ENTRIES = VELOCITIES + trials(OTHER, "ButtonPress", 30_000, 4) + trials(OTHER, "JobShop", 15_000, 24)
MANY_ENTRIES += trials("gymnasium_robotics:Fetch{}-v4", "PickAndPlace", 10_000, 4)
MANY_ENTRIES += trials("ALE/{}-v5", "Freeway", 30_000, 4, until_return=3, options=NOT_STICKY)
MANY_ENTRIES += trials("ALE/{}-v5", "Venture", 30_000, 16, until_return=100, options=NOT_STICKY)
CROWDED = with_seeds(40, among(CONTROL + SCORES, "MountainCar-v0 Swingup"))
CROWDED += with_seeds(24, among(JOINTS, "WindowOpen"))
LEARNED = third_party("JobShop", 8) + traps("SnakeInertia", 8) + third_party("WindowOpen BsuiteSwingup", 4)
RANDOM = {"agent": "ppo", "bonus": "none", "search": False, "ppo": {"lr": 1e-9}, "log": {"eval_episodes": 0}}
COVERAGE = trials("{}", "Acrobot-v1 Hopper-v5 AntMaze_UMaze-v5", 20_000, 3, "coverage", **RANDOM)
COVERAGE += [Trial("coverage", trial.env, 20_000, RANDOM, 3) for trial in JOINTS]
FINE_BINS = "cells/entries.py", "if entry < ALWAYS_KEPT or", "if True or"
FIXED_BINS = SEARCHING, "if crowded and", "if False and"
TO_THE_END = partial(trials, kind="search-time", until_return=1e9)
LONG = TO_THE_END(OTHER, "BsuiteSwingup", 100_000)
LONG += TO_THE_END("{}", "shimmy:dm_control/cartpole-swingup_sparse-v0 Hopper-v5", 60_000, 4)
DOOR = trials("ablation_envs:{}-v0", "TimedDoor", 60_000, 8)

RULES = {
    "chosen": Rule("Seldom chosen entries", SELECTION, '(1.0 + entry["chosen"]) ** 2 * ', "", ALL),
    "region": Rule("Seldom visited regions", SELECTION, " * (1 + region_visits)", "", ALL),
    "open": Rule("Entries with an untried action", SELECTION, "TRIED = 0.001", "TRIED = 1.0", ALL),
    "stale": Rule(
        "Stale entries are replaced",
        SELECTION,
        "< share / 2",
        "< 0",
        ALL + SCORES + GAME + JUNGLE + HAZARDS + VIEWS,
    ),
    "second-entry": Rule(
        "An entry for the highest return",
        SELECTION,
        'if score > 0 or exceeds(score, store.entries[find(store, key)]["score"]):',
        "if False:",
        LURES + SCORES,
    ),
    "untried": Rule("Untried actions first", EXPLORERS, "TRACKED_ACTIONS = 64", "TRACKED_ACTIONS = 0", ALL),
    "retry": Rule(
        "What is known of actions is sometimes ignored", EXPLORERS, "RY = 0.1", "RY = 0.0", EXACT + HAZARDS
    ),
    "hold": Rule("Actions are held", EXPLORERS, "int(per_cell * cells *", "int(0 *", ALL),
    "stretch": Rule(
        "Continuous actions are pushed outwards",
        EXPLORERS,
        "else 3.0",
        "else 1.0",
        BINNED + among(CONTROL, "Continuous") + PHYSICS,
    ),
    "shortcuts": Rule("Shortcuts of the best path", EPISODE, "SHARE = 0.25", "SHARE = 0.0", PATHS),
    "replay-shortcuts": Rule(
        "Shortcuts in place of replays", EPISODE, "< max(arrived, 0.2)", "< 0", REPLAYED
    ),
    "few-cells": Rule(
        "Wide bins for quick entries",
        *FINE_BINS,
        BINNED + among(CONTROL, "Acrobot") + PHYSICS + MANY_ENTRIES + LEARNED,
    ),
    "few-cells-coverage": Rule("The same, for the coverage of random play", *FINE_BINS, COVERAGE),
    "coarsening": Rule(
        "Cells grow with their number",
        *FIXED_BINS,
        BINNED + CONTROL + SCORES + PHYSICS + JOINTS + SCREEN + VELOCITIES + CROWDED,
    ),
    "coarsening-time": Rule("The same, for the CPU time of a long search", *FIXED_BINS, LONG),
    "refining": Rule(
        "Cells shrink after a stall",
        SEARCHING,
        "self._refine(episode.archive)",
        "pass",
        BINNED
        + CONTROL
        + SCORES
        + PICTURES
        + SCREEN
        + NEAR
        + DOOR
        + EXACT
        + trials(TRAP, "RoomsClock", 30_000, 4),
    ),
}
