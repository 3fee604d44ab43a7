"""Other people's tasks that have no Gymnasium id of their own. Name them as `real_envs:ID`.

The adapters leave dynamics and rewards alone, except that Meta-World pays only for its success flag.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Bsuite(gym.Env):
    """`entry` names a bsuite environment's class, as `module:Class` under the package."""

    def __init__(self, entry: str, **options: object) -> None:
        self._inner = gym.envs.registration.load_env_creator(f"bsuite.{entry}")(seed=0, **options)
        self.observation_space = spaces.Box(-np.inf, np.inf, self._inner.observation_spec().shape, np.float32)
        self.action_space = spaces.Discrete(self._inner.action_spec().num_values)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # bsuite takes a seed only when it is built
            self._inner._rng = np.random.RandomState(seed % 2**32)
        return np.float32(self._inner.reset().observation), {}

    def step(self, action):
        step = self._inner.step(int(action))
        return np.float32(step.observation), float(step.reward), step.last(), False, {}


class SuccessOnly(gym.Wrapper):
    """A Meta-World task that pays 1 at its first success, and ends there."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:  # Meta-World ignores the seed of reset
            self.unwrapped.seed(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(info["success"]), terminated or bool(info["success"]), truncated, info


def meta_world(name: str) -> gym.Env:
    return SuccessOnly(gym.make("metaworld:Meta-World/MT1", env_name=name, seed=0, disable_env_checker=True))


class JobShop(gym.Env):
    """Fisher and Thompson's 6 x 6 job shop, whose best makespan is 55. A schedule by the deadline pays 1.

    An action dispatches a job's next operation. The episode ends once a lower bound passes the deadline.
    """

    MACHINES = np.array(
        [list(map(int, row)) for row in ["201354", "124503", "235014", "102345", "214503", "135042"]]
    )
    TIMES = np.array(
        [
            [1, 3, 6, 7, 3, 6],
            [8, 5, 10, 10, 10, 4],
            [5, 4, 8, 9, 1, 7],
            [5, 5, 5, 3, 8, 9],
            [9, 3, 5, 4, 3, 1],
            [3, 3, 9, 10, 4, 1],
        ]
    )

    def __init__(self, deadline: int = 58) -> None:
        clocks = spaces.Box(0, 200, (6,), np.float32)
        self.observation_space = spaces.Dict(
            next_op=spaces.MultiDiscrete([7] * 6),
            job_free=clocks,
            machine_free=clocks,
            action_mask=spaces.MultiBinary(6),
        )
        self.action_space, self._deadline = spaces.Discrete(6), deadline

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._done, self._job_free, self._machine_free = np.zeros((3, 6), np.int64)
        return self._view(), {}

    def step(self, job):
        if self._done[job] == 6:  # only a learner that ignores the mask gets here
            return self._view(), 0.0, True, False, {"is_success": False}
        machine, time = self.MACHINES[job, self._done[job]], self.TIMES[job, self._done[job]]
        end = max(self._job_free[job], self._machine_free[machine]) + time
        self._job_free[job] = self._machine_free[machine] = end
        self._done[job] += 1
        left = self.TIMES * (np.arange(6) >= self._done[:, None])
        loads = np.bincount(self.MACHINES.ravel(), left.ravel(), 6)
        late = bool(max(*(self._job_free + left.sum(1)), *(self._machine_free + loads)) > self._deadline)
        won = not (late or left.any())
        return self._view(), float(won), won or late, False, {"is_success": won}

    def _view(self) -> dict[str, np.ndarray]:
        return {
            "next_op": self._done.copy(),
            "job_free": np.float32(self._job_free),
            "machine_free": np.float32(self._machine_free),
            "action_mask": np.int8(self._done < 6),
        }


DEEP_SEA = {"entry": "environments.deep_sea:DeepSea", "mapping_seed": 42}
SWINGUP = {"entry": "experiments.cartpole_swingup.cartpole_swingup:CartpoleSwingup"}

gym.register("StochasticDeepSea20-v0", Bsuite, kwargs=DEEP_SEA | {"size": 20, "deterministic": False})
gym.register("DeepSea16-v0", Bsuite, kwargs=DEEP_SEA | {"size": 16})
gym.register(
    "BsuiteSwingup-v0", Bsuite, kwargs=SWINGUP | {"height_threshold": 0.5, "x_reward_threshold": 0.5}
)
gym.register("BsuiteCatch-v0", Bsuite, kwargs={"entry": "environments.catch:Catch"})
gym.register("JobShop-v0", JobShop)
for task in ("button-press", "drawer-close", "window-open"):
    name = task.title().replace("-", "")
    gym.register(f"{name}-v0", meta_world, kwargs={"name": f"{task}-v3"}, disable_env_checker=True)
for game in ("seaquest", "breakout", "freeway"):
    options = {"game": game, "use_minimal_action_set": True}
    gym.register(f"MinAtar{game.title()}-v0", "minatar.gym:BaseEnv", kwargs=options)
