"""offtrail on other people's tasks, beside a random policy, plain PPO, Stable-Baselines3 and SBX.

    make yardstick    # installs the packages, then runs:
    python benchmarks/yardstick.py [--arms ARM ...] [--tasks WORD ...] [--seeds N]

Each run has a process of its own on one core. Rows go to results/yardstick.csv as they finish, and rows that
are already there are not run again. A rival whose first run took five minutes gets no second seed.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import real_peers
import tables
from real_tasks import HELD_OUT, TUNING, RealTask

TASKS = {task.env: task for task in TUNING + HELD_OUT}
PEERS = {"sb3": "stable_baselines3", "sbx": "sbx"}
ARMS = ["offtrail", "random", "ppo", *PEERS]
LONG_RUN = 300


def random_policy(task: RealTask, seed: int) -> dict[str, object]:
    env = real_peers.make_env(task)
    env.action_space.seed(seed)

    def act(observation: object) -> object:
        if "JobShop" in task.env:
            mask = gym.spaces.unflatten(env.env.observation_space, observation)["action_mask"]
            return env.action_space.sample(mask)
        return env.action_space.sample()

    return {"score": round(real_peers.play(env, act, task, range(task.episodes)), 3)}


def train(task: RealTask, seed: int, **settings: object) -> dict[str, object]:
    """Its seconds hold the run's own checks of the target, and leave out imports and the last evaluation."""
    import offtrail.experiments.training

    settings |= {f"until_{task.metric}": task.target, "steps": task.budget, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        began, ended = time.process_time(), []
        run = offtrail.train(
            task.env,
            out=folder,
            progress=False,
            callback=lambda row: ended.append(time.process_time()),
            **settings,
        )
        result = offtrail.evaluate(folder, task.episodes, trust=True, progress=False)
    return {
        "steps": run.summary["steps"],
        "reached": run.summary["steps_to_success"] is not None,
        "cpu_seconds": round(ended[-1] - began, 1),
        "score": round(result["mean_return" if task.metric == "return" else "success_rate"], 3),
    }


def run(env: str, arm: str, seed: int) -> dict[str, object]:
    task = TASKS[env]
    if arm == "random":
        return random_policy(task, seed)
    if arm in PEERS:
        return real_peers.train(PEERS[arm], task, seed)
    if arm == "ppo":
        return train(task, seed, agent="ppo", bonus="none")
    return train(task, seed)


def measure(env: str, arm: str, seed: int) -> dict[str, object]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, env, arm, seed).result()


def is_due(env: str, arm: str, seed: int) -> bool:
    """Outside the race there is one peer, the quicker for the task's agent."""
    task = TASKS[env]
    if not seed:
        return task.is_raced or arm != ("sbx" if task.agent == "dqn" else "sb3")
    rows = [row for row in tables.read("yardstick") if (row["env"], row["arm"]) == (env, arm)]
    return bool(rows) and (arm == "offtrail" or float(rows[0]["cpu_seconds"] or 0) < LONG_RUN)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arms", nargs="+", default=ARMS, choices=ARMS)
    parser.add_argument("--tasks", nargs="+", default=[""], help="those whose id holds one of these words")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    os.environ.setdefault("MUJOCO_GL", "disable")
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    cases = (
        {"env": env, "arm": arm, "seed": seed}
        for seed in range(options.seeds)
        for env in TASKS
        for arm in options.arms
        if any(word in env for word in options.tasks) and is_due(env, arm, seed)
    )
    tables.fill("yardstick", cases, measure)
