"""Steps per CPU second of the compiled MiniGrid tasks, against `minigrid` in a `SyncVectorEnv`.

256 envs take random actions through whole time limits, so every episode's reset is paid for. Takes about
nine minutes, nearly all of it in `minigrid`, and adds the rows that results/grid_speed.csv lacks.
"""

import time

import numpy as np
import tables
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from minigrid.wrappers import ImgObsWrapper

from offtrail.envs.grid import GridVectorEnv, make_reference

TASKS = ["DoorKey-16x16", "MultiRoom-N6", "KeyCorridorS6R3", "MultiRoom-N12-S10"]
ENVS = 256
COMPILED_STEPS = 20_000  # vector steps, rounded to whole time limits; minigrid gets one time limit


def measure(envs: VectorEnv, steps: int, seed: int) -> tuple[float, float]:
    """Steps per CPU second with the first reset included, and the microseconds of one env's reset."""
    actions = np.random.default_rng(seed).integers(envs.single_action_space.n, size=(steps, ENVS))
    start = time.process_time()
    envs.reset(seed=seed)
    reset_seconds = time.process_time() - start
    for row in actions:
        envs.step(row)
    return actions.size / (time.process_time() - start), 1e6 * reset_seconds / ENVS


@tables.median_over_seeds
def compare(task: str, seed: int) -> dict[str, object]:
    env_id = f"MiniGrid-{task}-v0"
    limit = make_reference(env_id).unwrapped.max_steps
    compiled = GridVectorEnv(env_id, ENVS)
    measure(compiled, 1, seed)  # loads the compiled code
    peer = SyncVectorEnv(
        [lambda: ImgObsWrapper(make_reference(env_id).unwrapped)] * ENVS,
        autoreset_mode=AutoresetMode.SAME_STEP,
    )
    # Stopping one step short of a time limit leaves one reset for each episode.
    ours, our_reset = measure(compiled, COMPILED_STEPS // limit * limit - 1, seed)
    theirs, their_reset = measure(peer, limit - 1, seed)
    return {
        "compiled_steps_per_second": round(ours),
        "minigrid_steps_per_second": round(theirs),
        "ratio": round(ours / theirs),
        "compiled_reset_us": round(our_reset, 1),
        "minigrid_reset_us": round(their_reset),
    }


if __name__ == "__main__":
    tables.fill("grid_speed", [{"task": task} for task in TASKS], compare)
