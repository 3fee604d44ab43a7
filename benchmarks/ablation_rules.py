"""The rules of the default, for `ablation.py`. Each is tried on tasks on which it comes into play."""

import ablation_search
from ablation_trials import Rule, bonus_traps, grids, third_party, traps

WEIGHT, ROUNDS = "rewards/scaling/weight.py", "rewards/scaling/rounds.py"
RECIPES, GUIDE = "experiments/recipes.toml", "loops/strategies/paths/guide.py"

SMALL_GRIDS = grids("MultiRoom-N7-S8-v0 KeyCorridorS4R3-v0 ObstructedMaze-2Dlh-v0")
OBSTACLES = grids("Dynamic-Obstacles-16x16-v0 Dynamic-Obstacles-8x8-v0")
LARGE_GRIDS = grids("ObstructedMaze-Full-v1 KeyCorridorS8R5-v0", 8_000_000, seeds=1)
COSTS = bonus_traps("DeepSea10 RoomsCost") + third_party(
    "MountainCar-v0 MountainCarContinuous", bonus="frontier"
)
LURES = bonus_traps("RoomsLure") + traps("RoomsLure")
SPARSE = SMALL_GRIDS + bonus_traps("Rooms Snake") + third_party("Lake8x8")
DENSE = third_party("Acrobot Pendulum-v1 Catch", bonus="frontier") + third_party("Acrobot Pendulum-v1")
ROUTES = traps("Rooms DeepSea20 Bridge") + third_party("StochasticDeepSea MountainCar-v0")

RULES = {
    "lead": Rule("The weight's lead while rewards are rare", WEIGHT, "LEAD = 0.01", "LEAD = 0.0", SPARSE),
    "floor": Rule("The weight's floor", WEIGHT, "FLOOR = 0.001", "FLOOR = 0.0", SPARSE),
    "safety": Rule("A lower floor among penalties", WEIGHT, " * self._safety", "", DENSE + OBSTACLES),
    "sparsity": Rule(
        "A lower weight for dense rewards",
        WEIGHT,
        "1 - task.rewarded / maximum(task.steps, 1)",
        "1.0",
        DENSE + COSTS[:1],
    ),
    "termination": Rule(
        "A charge for terminations",
        WEIGHT,
        "STEPS = 10.0",
        "STEPS = 0.0",
        OBSTACLES + bonus_traps("Snake Bridge") + third_party("Lake8x8"),
    ),
    "cost-round": Rule(
        "A round against costs",
        ROUNDS,
        "strength = factor * where",
        "strength = 0 * where",
        COSTS + third_party("MountainCar-v0 MountainCarContinuous") + traps("RoomsCost"),
    ),
    "lure-round": Rule(
        "Rounds against lures",
        ROUNDS,
        "elif self.solved:",
        "elif True:",
        LURES + third_party("Lake8x8", bonus="frontier"),
    ),
    "round-delay": Rule(
        "No round before step T²/200",
        ROUNDS,
        "** 2 / 200",
        "* 0",
        LURES[:1] + bonus_traps("Rooms") + third_party("Lake8x8", bonus="frontier"),
    ),
    "round-end": Rule(
        "A round ends when cells run out or abound",
        ROUNDS,
        "where(self._only_time_costs(task), exhausted & (self.effort_steps > 0), exhausted | too_many)",
        "False",
        COSTS,
    ),
    "forced-actions": Rule(
        "Forced actions",
        RECIPES,
        "dares = 8",
        "dares = 0",
        OBSTACLES + grids("LavaCrossingS9N2-v0 LavaGapS7-v0"),
    ),
    "penalty-imitation": Rule(
        "Imitation from the first penalty",
        "loops/strategies/sil.py",
        "self._on_penalty and _is_penalised(rollout)",
        "False",
        OBSTACLES,
    ),
    "late-imitation": Rule(
        "Late imitation", RECIPES, "imitate_after = 3_000_000", 'imitate_after = "none"', LARGE_GRIDS
    ),
    "entropy-floor": Rule(
        "The entropy floor",
        "agents/on_policy.py",
        "if self.settings.entropy_floor and",
        "if False and",
        SMALL_GRIDS + OBSTACLES[:1] + third_party("Seaquest Breakout"),
    ),
    "shown": Rule("Episodes that repeat the path", GUIDE, "SHOWN = 0.25", "SHOWN = 0.0", ROUTES),
    "failing-starts": Rule(
        "More starts where episodes fail",
        GUIDE,
        "(1 + FLOOR - self._rates) * (FLOOR + np.append(self._rates[1:], 1.0))",
        "np.ones(SECTIONS)",
        ROUTES + grids("LockedRoom-v0", 3_000_000),
    ),
} | ablation_search.RULES
