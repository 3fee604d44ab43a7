"""A shortcut for Q-learning in a maze: the env, PotER and the table stepped together in compiled code.

It only calls the compiled rules that each of the three has on its own. A test checks that it takes the
same steps as the general loop.
"""

import math
from typing import NamedTuple

import numpy as np

from offtrail.agents import tabular_kernels as q
from offtrail.agents.tabular import QLearning
from offtrail.cells.base import Cells
from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector
from offtrail.envs.maze import MazeVectorEnv
from offtrail.envs.maze.vector import World, move, step_one
from offtrail.kernels.compiling import kernel
from offtrail.kernels.hashing import hash_rows
from offtrail.poter import tracking
from offtrail.poter.curriculum import Curriculum
from offtrail.poter.settings import CurriculumSettings
from offtrail.poter.wrapper import PotER
from offtrail.replay.rollout import Rollout

TEST_EPISODES = 20
TRACE = np.dtype(
    [
        *((name, "i8") for name in ("state", "reached", "action", "length")),
        *(("reward", "f8"), ("terminated", "?"), ("truncated", "?")),
    ],
    align=True,
)


class Constants(NamedTuple):
    """What stays the same through a run."""

    keys: np.ndarray  # [state]: the key of its observation, which is also its cell
    illegal: np.ndarray  # [action]: none is
    width: int
    epsilon: float
    reward_weight: float
    goal_reward: float
    random_actions: bool  # whether PotER explores by them


class CompiledMaze:
    """Takes the steps of `TabularLoop` in a bare maze, two hundred times as fast."""

    def __init__(
        self,
        maze: MazeVectorEnv,
        collector: Collector,
        agent: QLearning,
        poter: PotER | None,
        reward_weight: float,
    ) -> None:
        self._world, self._collector, self._agent = maze.world, collector, agent
        self._curriculum = poter.curriculum if poter else Curriculum(CurriculumSettings(max_cells=16))
        if poter is None:
            self._curriculum.retire()
        self._constants = Constants(
            keys=hash_rows(_rows(np.arange(maze.maze.tiles.size))),
            illegal=np.zeros(agent.table.values.shape[1], bool),
            width=maze.grid_shape[1],
            epsilon=float(agent.settings.epsilon),
            reward_weight=float(reward_weight),
            goal_reward=float(self._curriculum.settings.goal_reward),
            random_actions=self._curriculum.settings.random_actions,
        )
        self.start_key = self._constants.keys[self._world.start]
        self._positions = np.indices(maze.grid_shape).reshape(2, -1).T[:, ::-1].copy()  # (x, y) of each state

    @classmethod
    def of(
        cls, collector: Collector, agent: QLearning, poter: PotER | None, reward_weight: float
    ) -> "CompiledMaze | None":
        """The shortcut, if the envs are a bare maze and PotER has its default cells and deaths."""
        maze = poter.env if poter else collector.envs
        default = poter is None or (type(poter.cells) is Cells and poter.has_default_deaths)
        return (
            cls(maze, collector, agent, poter, reward_weight)
            if isinstance(maze, MazeVectorEnv) and default
            else None
        )

    def train(self, most: int) -> Rollout:
        """Take and learn from up to `most` steps of one env. The rollout's observations have no stages."""
        agent, trace = self._agent, np.empty((most, 1), TRACE)
        agent.make_room(most)
        shared = self._world, agent.table, self._curriculum.state, self._constants
        trace = trace[: _train(*shared, agent.stream, np.zeros(1, q.TRANSITION), trace[:, 0])]
        before, after, valid = _rows(trace["state"]), _rows(trace["reached"]), np.ones(trace.shape, bool)
        results = (trace[name].copy() for name in ("reward", "terminated", "truncated"))
        steps = Step._make([before, trace["action"][..., None], *results, after, valid])
        outcomes = [
            {
                "env": 0,
                "score": score,
                "length": length,
                "success": score > 0,
                "rewarded": score > 0,
                "extras": {},
            }
            for length, score in trace[steps.ends][["length", "reward"]].tolist()
        ]
        self._collector.count(len(trace))
        self._collector.finish(outcomes)
        notes = {"positions": self._positions[trace["reached"]], "task_rewards": steps.rewards}
        return Rollout(steps, ~valid, notes=notes, total_steps=self._collector.steps)

    def greedy_succeeds(self, target: float) -> bool:
        """Whether the share `target` of 20 greedy episodes reaches the goal. Nothing changes."""
        failures, agent = math.floor(TEST_EPISODES * (1 - target) + 1e-9), self._agent
        return _test(
            self._world, agent.table, self._curriculum.goals, self._constants, ~agent.stream, failures
        )


def _rows(states: np.ndarray) -> np.ndarray:
    """States as packed observations."""
    return states.astype(np.int32)[..., None].view(np.uint8)


@kernel
def _train(
    world: World,
    table: q.QTable,
    curriculum: tracking.CurriculumState,
    constants: Constants,
    rng: np.ndarray,
    scratch: np.ndarray,
    trace: np.ndarray,
) -> int:
    """Train until `trace` is full or PotER has a decision to take, and return the number of steps."""
    status, episode, step = curriculum.status[0], curriculum.episodes[0], scratch[0]
    keys, width = constants.keys, constants.width
    for t in range(len(trace)):
        state, length = world.states[0], world.ages[0] + 1
        if not episode["open"]:
            tracking.begin(curriculum, 0, keys[state], state % width, state // width)
        stage = episode["stage"]
        exploring = status["phase"] == tracking.EXPLORE and stage == status["goals"]
        epsilon = 1.0 if exploring and constants.random_actions else constants.epsilon
        action = q.act(table, keys[state], stage, constants.illegal, epsilon, rng)
        reached, reward, terminated, truncated = step_one(world, 0, action)
        key, ended, seen = keys[reached], terminated or truncated, reward if constants.reward_weight else 0.0
        x, y = reached % width, reached // width
        next_stage = tracking.advance(
            curriculum, 0, key, x, y, seen, terminated and seen <= 0, seen > 0, ended
        )

        step["state"], step["stage"], step["action"] = keys[state], stage, action
        step["next_state"], step["next_stage"] = key, next_stage
        step["cell"], step["since"] = key, episode["since"] if episode["index"] >= 0 else -1
        step["task_reward"] = constants.reward_weight * reward
        step["reward"] = step["task_reward"] + constants.goal_reward * (next_stage - stage)
        step["terminated"], step["ended"] = terminated, ended
        q.learn(table, 0, step)

        record = trace[t]
        record["state"], record["reached"] = state, reached
        record["action"], record["length"] = action, length
        record["reward"], record["terminated"], record["truncated"] = reward, terminated, truncated
        full = status["cells"] == len(curriculum.cells) and status["phase"] < tracking.FROZEN
        if full or (ended and (tracking.decision_due(curriculum) or q.can_retire(table, keys[world.start]))):
            return t + 1
    return len(trace)


@kernel
def _test(
    world: World, table: q.QTable, goals: np.ndarray, constants: Constants, rng: np.ndarray, failures: int
) -> bool:
    for _ in range(TEST_EPISODES):
        state, stage, reward = world.start, 0, 0.0
        for age in range(world.time_limit):
            action = q.act(table, constants.keys[state], stage, constants.illegal, 0.0, rng)
            state, reward, terminated, _ = move(world, state, age, action)
            stage = tracking.next_stage(goals, len(goals), stage, constants.keys[state])
            if terminated:
                break
        failures -= reward <= 0
        if failures < 0:
            return False
    return True
