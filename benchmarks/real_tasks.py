"""Other people's tasks, each with a target and a budget of env steps. `yardstick.py` runs them.

The held-out tasks are not for tuning, and their targets were set before any run.
"""

from typing import NamedTuple


class RealTask(NamedTuple):
    env: str
    metric: str  # "return" or "success"
    target: float
    budget: int
    agent: str  # the peers'
    episodes: int = 100  # fresh ones that give a run's score

    @property
    def has_goals(self) -> bool:
        return "Fetch" in self.env or "Maze" in self.env

    @property
    def is_raced(self) -> bool:
        return any(word in self.env for word in RACED)

    @property
    def peer_seconds(self) -> int:
        """The CPU time that a peer gets."""
        return 300 if self.is_raced else 100


def control(name: str, target: float, budget: int) -> RealTask:
    return RealTask(f"shimmy:dm_control/{name}-v0", "return", target, budget, "sac", 20)


def fetch(name: str, target: float, budget: int) -> RealTask:
    return RealTask(f"gymnasium_robotics:Fetch{name}-v4", "success", target, budget, "sac")


TUNING = [
    RealTask("FrozenLake8x8-v1", "return", 0.8, 100_000, "dqn", 400),
    RealTask("Acrobot-v1", "return", -100, 40_000, "dqn"),
    RealTask("MountainCar-v0", "return", -110, 50_000, "dqn"),
    RealTask("MountainCarContinuous-v0", "return", 90, 20_000, "sac", 40),
    control("cartpole-swingup_sparse", 750, 150_000),
    control("ball_in_cup-catch", 900, 50_000),
    RealTask("real_envs:StochasticDeepSea20-v0", "return", 0.25, 100_000, "dqn", 400),
    RealTask("real_envs:BsuiteSwingup-v0", "return", 100, 500_000, "dqn", 20),
    RealTask("real_envs:ButtonPress-v0", "success", 0.9, 120_000, "sac", 40),
    RealTask("real_envs:JobShop-v0", "success", 0.9, 200_000, "dqn"),
    RealTask("real_envs:MinAtarSeaquest-v0", "return", 10, 1_000_000, "dqn"),
    fetch("Reach", 0.95, 8000),
    fetch("Push", 0.9, 250_000),
    fetch("PickAndPlace", 0.8, 1_000_000),
    RealTask("PointMaze_Medium-v3", "success", 0.9, 300_000, "sac"),
]

# Those on which the time to the target is compared with both peers', on three seeds.
RACED = ("Lake8x8", "Acrobot", "MountainCar-v0", "swingup_sparse", "ball_in_cup", "Fetch", "Maze_Medium")

HELD_OUT = [
    RealTask("FrozenLake-v1", "return", 0.7, 50_000, "dqn", 400),
    RealTask("Taxi-v4", "return", 7, 100_000, "dqn"),
    RealTask("Pendulum-v1", "return", -200, 20_000, "sac"),
    control("pendulum-swingup", 700, 100_000),
    control("reacher-easy", 850, 100_000),
    control("cartpole-balance_sparse", 950, 50_000),
    control("point_mass-easy", 750, 100_000),
    RealTask("real_envs:BsuiteCatch-v0", "return", 0.9, 20_000, "dqn"),
    RealTask("real_envs:DeepSea16-v0", "return", 0.9, 100_000, "dqn"),
    RealTask("real_envs:DrawerClose-v0", "success", 0.9, 60_000, "sac", 40),
    RealTask("real_envs:WindowOpen-v0", "success", 0.9, 120_000, "sac", 40),
    RealTask("real_envs:MinAtarBreakout-v0", "return", 8, 300_000, "dqn"),
    RealTask("real_envs:MinAtarFreeway-v0", "return", 30, 300_000, "dqn", 10),
    RealTask("PointMaze_UMaze-v3", "success", 0.9, 60_000, "sac"),
    RealTask("PointMaze_Large-v3", "success", 0.8, 400_000, "sac", 50),
]
