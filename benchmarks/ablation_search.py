"""The rules of search, for `ablation.py`. Each is tried on tasks on which it comes into play.

A "search" stops at its first success or at its target return, and a "search-replay" does so without copies of
the state. A "search-path" takes all its steps, and is judged by the length of its best path.
"""

from typing import Any

from ablation_trials import Rule, Trial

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
REPLAYED = trials(TRAP, "Snake RoomsLure KeyDoor DeepSea20", 100_000, 4, "search-replay", restore="replay")
NOT_STICKY = {"repeat_action_probability": 0.0}
GAME = trials("ALE/{}-v5", "MontezumaRevenge", 80_000, 2, until_return=2500, options=NOT_STICKY)
JUNGLE = trials("ALE/{}-v5", "Pitfall", 100_000, 2, until_return=1, options=NOT_STICKY)

RULES = {
    "chosen": Rule("Seldom chosen entries", SELECTION, '2 * entry["chosen"] + ', "", ALL),
    "visits": Rule("Seldom visited entries", SELECTION, ' + entry["visits"]) ** 2', ") ** 2", ALL),
    "region": Rule("Seldom visited regions", SELECTION, ' * (1 + region["visits"][entry["kind"]])', "", ALL),
    "time-left": Rule("Entries with time left", SELECTION, 'if totals["time_limit"] > 0:', "if False:", ALL),
    "open": Rule("Entries with an untried action", SELECTION, "TRIED = 0.001", "TRIED = 1.0", ALL),
    "stale": Rule(
        "Stale entries are replaced", SELECTION, "VARY = 0.5", "VARY = 0.0", ALL + SCORES + GAME + JUNGLE
    ),
    "shortened": Rule(
        "A shorter path resets the counts",
        SELECTION,
        'elif shorter and (totals["time_limit"] > 0 or totals["shortens"]):',
        "elif False:",
        ALL + PATHS,
    ),
    "second-entry": Rule(
        "An entry for the highest return",
        SELECTION,
        'if score > 0 or exceeds(score, store.entries[find(store, key)]["score"]):',
        "if False:",
        LURES + SCORES,
    ),
    "return-share": Rule(
        "Returns near the best", SELECTION, "value * share**2 *", "value *", LURES + SCORES + GAME
    ),
    "best-of-region": Rule(
        "The best return of a region",
        SELECTION,
        'exceeds(region["score"], entry["score"])',
        "False",
        LURES + SCORES,
    ),
    "kind-share": Rule(
        "A largest share for the highest returns", SELECTION, "RICHEST = 0.7", "RICHEST = 1.0", LURES + SCORES
    ),
    "untried": Rule("Untried actions first", EXPLORERS, "TRACKED_ACTIONS = 64", "TRACKED_ACTIONS = 0", ALL),
    "useful": Rule(
        "Actions that do nothing in a region are left out",
        EXPLORERS,
        'region["useful"] |= NONE if stayed else bit',
        'region["useful"] |= bit',
        EXACT,
    ),
    "retry": Rule("What is known of actions is sometimes ignored", EXPLORERS, "RY = 0.1", "RY = 0.0", EXACT),
    "hold": Rule("Actions are held", EXPLORERS, "random) < 0.8", "random) < 0.0", ALL),
    "no-hold": Rule("A fifth of attempts hold no action", EXPLORERS, "random) < 0.8", "random) < 1.0", ALL),
    "release": Rule(
        "An action that moves nothing is let go",
        EXPLORERS,
        "            holds = False",
        "            pass",
        ALL,
    ),
    "stretch": Rule(
        "Continuous actions are pushed outwards",
        EXPLORERS,
        "else 3.0",
        "else 1.0",
        BINNED + CONTROL[2:] + PHYSICS,
    ),
    "doomed": Rule("A quick death counts double", EXPLORERS, "DEATH = 3", "DEATH = -1", BINNED + SCORES),
    "shorter-is-progress": Rule(
        "A shorter path extends an attempt",
        EXPLORERS,
        'elif store.totals[0]["time_limit"]:',
        "elif False:",
        ALL,
    ),
    "reopen": Rule(
        "Actions are tried again after a success",
        EPISODE,
        "if prize and not self._can_shorten:",
        "if False:",
        PATHS,
    ),
    "shortcuts": Rule("Shortcuts of the best path", EPISODE, "    0.25  #", "    0.0  #", PATHS),
    "replay-shortcuts": Rule(
        "Shortcuts in place of replays", EPISODE, "< max(arrived, 0.2)", "< 0", REPLAYED
    ),
    "replay-patience": Rule(
        "More patience after a long replay", EPISODE, "STEP = 0.6", "STEP = 0.0", REPLAYED
    ),
    "coarsening": Rule(
        "Cells grow with their number",
        SEARCHING,
        "if crowded and",
        "if False and",
        BINNED + CONTROL + SCORES + PHYSICS,
    ),
    "refining": Rule(
        "Cells shrink after a stall", SEARCHING, "STALLS = 2.5", "STALLS = 1e9", BINNED + CONTROL + SCORES
    ),
}
