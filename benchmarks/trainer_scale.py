"""Time and memory of `offtrail train` at ten times a usual job's size.

Each command's address space is capped. Linux only. Takes about four minutes, and adds the rows that
results/trainer_scale.csv lacks.
"""

import shlex
import tempfile
from pathlib import Path

import tables
from measuring import run_offtrail

ROOMS = "MiniGrid-MultiRoom-N6-v0"
# The pendulum never ends an episode itself, and never repeats a state.
SWING = "Pendulum-v1 --bonus e3b+noveld --steps 164k --set task.num_envs=2 ppo.rollout=512 ppo.epochs=1"
JOBS = {
    "MultiRoom-N6, 128 envs, 245k steps": f"{ROOMS} --steps 245k",
    "ten times the steps": f"{ROOMS} --steps 2450k",
    "ten times the envs": f"{ROOMS} --steps 245k --set task.num_envs=1280",
    "Pendulum, episodes of 2,700 steps": f"{SWING} task.options.max_episode_steps=2700",
    "ten times their length": f"{SWING} task.options.max_episode_steps=27000",
}


def measure(job: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return run_offtrail(Path(folder), "train", *shlex.split(JOBS[job]), "--set", "log.eval_episodes=0")


if __name__ == "__main__":
    tables.fill("trainer_scale", [{"job": job} for job in JOBS], measure)
