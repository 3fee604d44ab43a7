"""The rules of the default, for `ablation.py`. Each is tried on tasks on which it comes into play."""

import ablation_search
from ablation_trials import Rule, Trial, among, bonus_traps, grids, third_party, traps, with_seeds

WEIGHT, RECIPES = "rewards/scaling/automatic.py", "experiments/recipes.toml"
GUIDE, FINDER = "loops/strategies/paths/guide.py", "loops/strategies/paths/finder.py"

SMALL_GRIDS = grids("MultiRoom-N7-S8-v0 KeyCorridorS4R3-v0 ObstructedMaze-2Dlh-v0", 1_500_000)
OBSTACLES = grids("Dynamic-Obstacles-16x16-v0 Dynamic-Obstacles-8x8-v0", seeds=4)
COSTS = bonus_traps("DeepSea20 RoomsCost") + third_party("MountainCarContinuous", bonus="frontier")
EASY_COSTS = third_party("Acrobot Taxi", bonus="frontier") + third_party("Acrobot")
SPARSE = SMALL_GRIDS + grids("DoorKey-16x16-v0 MultiRoom-N6-v0") + third_party("Lake8x8 FrozenLake-v1", 4)
SPARSE += bonus_traps("Rooms Snake KeyDoor Lock") + third_party("Lake8x8", bonus="frontier")
ROUTES = traps("Rooms DeepSea20 Bridge") + third_party("StochasticDeepSea MountainCar-v0")
LONG_ROUTES = with_seeds(8, ROUTES) + traps("DeepSea30 Snake KeyDoor Lock", 4)
LAVA = grids("LavaCrossingS9N2-v0 LavaCrossingS11N5-v0") + third_party("Lake8x8", bonus="frontier")
EASY_COSTS += [Trial("bonus", "CliffWalking-v1", 100_000, {"until_return": -20, "bonus": "frontier"})]
EASY_COSTS += [Trial("bonus", "Reacher-v5", 150_000, {"until_return": -7, "bonus": "frontier"})]
ALONE = {"bonus": "frontier", "search": False}
DQN = ALONE | {"agent": "dqn", "until_success": 0.9}
REPLAYING = [
    Trial("bonus-dqn", "TrapLock-v0", 60_000, DQN, 16),
    Trial("bonus-dqn", "Maze-A-v0", 60_000, DQN, 4),
    Trial("bonus-dqn", "FrozenLake8x8-v1", 60_000, ALONE | {"agent": "dqn", "until_return": 0.8}, 4),
    *third_party("ball_in_cup point_mass", 10),
]
UNSCALED = [
    trial._replace(
        kind="bonus-unscaled", settings=trial.settings | ALONE | {"ppo": {"reward_scale": 1}}, seeds=4
    )
    for trial in bonus_traps("Rooms KeyDoor Lock DeepSea10")
]
EARLY_REWARDS = grids("KeyCorridorS4R3-v0 DoorKey-16x16-v0 Dynamic-Obstacles-16x16-v0", 1_500_000, 8)
EARLY_REWARDS += third_party("FrozenLake-v1", 8)

RULES = {
    "lead": Rule(
        "The weight's lead, 0.01 R",
        WEIGHT,
        "FLOOR = 0.01, 0.001",
        "FLOOR = 0.0, 0.001",
        SPARSE + REPLAYING + UNSCALED,
    ),
    "floor": Rule(
        "The weight's floor, 0.001 R",
        WEIGHT,
        "FLOOR = 0.01, 0.001",
        "FLOOR = 0.01, 0.0",
        SPARSE + EARLY_REWARDS,
    ),
    "cost": Rule(
        "The weight against costs, 4 c",
        WEIGHT,
        "OUTWEIGH = 4.0",
        "OUTWEIGH = 0.0",
        COSTS + traps("RoomsCost"),
    ),
    "cost-end": Rule(
        "Its end when exploring is hopeless",
        WEIGHT,
        "if self.cost:",
        "if False:",
        EASY_COSTS,
    ),
    "termination": Rule(
        "A charge for terminations",
        "rewards/scaling/weight.py",
        "STEPS = 10.0",
        "STEPS = 0.0",
        OBSTACLES + bonus_traps("DeepSea20 Snake Bridge") + third_party("Lake8x8") + LAVA,
    ),
    "forced-actions": Rule(
        "Forced actions, and imitation from the first penalty",
        RECIPES,
        "dares = 8",
        "dares = 0",
        with_seeds(8, OBSTACLES),
    ),
    "penalty-imitation": Rule(
        "Imitation beside forced actions",
        "experiments/strategies.py",
        "if not imitation:",
        "if False:",
        OBSTACLES,
    ),
    "entropy-floor": Rule(
        "The entropy floor",
        "agents/on_policy.py",
        "if self.settings.entropy_floor and",
        "if False and",
        [
            *grids("LockedRoom-v0", 3_000_000),
            Trial("default", "MiniGrid-KeyCorridorS8R5-v0", 4_000_000, {"until_success": 0.3}),
        ],
    ),
    "action-gap": Rule(
        "DQN's advantage learning",
        RECIPES,
        "gap = 0.5",
        "gap = 0.0",
        traps("RoomsShuffled") + among(ROUTES, "Rooms Stochastic MountainCar"),
    ),
    "shown": Rule("Episodes that repeat the path", GUIDE, "SHOWN = 0.25", "SHOWN = 0.0", LONG_ROUTES),
    "failing-starts": Rule(
        "More starts where episodes fail",
        GUIDE,
        "(1 + FLOOR - self._rates) * (FLOOR + np.append(self._rates[1:], 1.0))",
        "np.ones(SECTIONS)",
        LONG_ROUTES
        + traps("Snake Bridge Rooms KeyDoor", 20)
        + grids("LockedRoom-v0", 3_000_000)
        + grids("KeyCorridorS6R3-v0", 3_000_000, 8),
    ),
    "sections": Rule(
        "Sections of a path, and not the rules for long paths",
        "loops/strategies/paths/settings.py",
        '        None,\n        "For a long path',
        '        64,\n        "For a long path',
        ROUTES + grids("LockedRoom-v0", 3_000_000),
    ),
} | ablation_search.RULES
