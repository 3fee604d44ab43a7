"""The first room of Montezuma's Revenge: A2C with self-imitation, with or without PotER, on a small scale.

    python benchmarks/poter_montezuma.py {sil,sil+poter} [--steps 512000] [--seed 0] [--runs FOLDER]

To fit minutes of one core it differs from the paper, in both arms alike: the learner is a one-layer network
on two standardised 42x42 frames, with one small imitation update for each rollout, and an episode is one
life of at most 300 steps. PotER's cells come from RAM. A run that is already in FOLDER goes on.
Writes the arm's row of results/poter_montezuma.csv, and poter.png in FOLDER.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import tables

from offtrail.core.files import replace
from offtrail.core.seeds import derive_seed
from offtrail.core.threads import computing
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.suites.atari import AtariEnv, AtariOptions, AtariTask
from offtrail.experiments.building import build_loop
from offtrail.experiments.checkpoint import read_checkpoint, write_checkpoint
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder

GAME = "ALE/MontezumaRevenge-v5"
OPTIONS = {"ram": True, "repeat_action_probability": 0.0, "max_num_frames_per_episode": 1200}
SETTINGS = {
    "env": GAME,
    "agent": "a2c",
    "sil": True,
    "bonus": "none",
    "task": {"num_envs": 16, "options": OPTIONS},
    "a2c": {"encoder": "mlp", "obs_norm": "rms", "features": 128, "hidden": 0, "rollout": 8}
    | {"optimiser": "adam", "lr": 5e-4, "gamma": 0.97, "entropy": 0.02},
    "curriculum": {"patience": 100},
    "imitation": {"updates": 1, "batch_size": 256, "capacity": 50_000},
}


class OneSmallLife(AtariEnv):
    def __init__(self) -> None:
        super().__init__("montezuma_revenge", AtariOptions(**OPTIONS))
        self.observation_space = gym.spaces.Box(0, 255, (2, 42, 42), np.uint8)

    def reset(self, **kwargs):
        frames, info = super().reset(**kwargs)
        return self._small(frames), info

    def step(self, action):
        frames, reward, terminated, truncated, info = super().step(action)
        return self._small(frames), reward, terminated or info["life_lost"], truncated, info

    def _small(self, frames: np.ndarray) -> np.ndarray:
        shrink = partial(self._cv2.resize, dsize=(42, 42), interpolation=self._cv2.INTER_AREA)
        return np.stack([shrink(frame) for frame in frames[-2:]])


def train(arm: str, steps: int, seed: int, folder: RunFolder) -> dict:
    config = resolve(SETTINGS | {"poter": arm == "sil+poter", "steps": steps, "seed": seed})
    task, envs = AtariTask(GAME, OPTIONS), SimulatorVectorEnv(OneSmallLife, config.task.num_envs)
    loop = build_loop(config, task, envs, derive_seed(seed, "envs"))
    collector = loop.collector
    record = {"arm": arm, "seed": seed, "first_key": None, "half_get_key": None, "cpu_seconds": 0}
    if folder.checkpoint.exists():
        state = read_checkpoint(folder.checkpoint)
        loop.load_state_dict(state["loop"])
        record = state["record"]
    began = time.process_time() - record["cpu_seconds"]
    while collector.steps < steps:
        loop.advance()
        with_key = sum(episode["score"] >= 100 for episode in collector.recent)  # of the last 100
        for name, reached in {"first_key": with_key > 0, "half_get_key": with_key >= 50}.items():
            record[name] = record[name] or (collector.steps if reached else None)
        if collector.steps % 12_800 == 0:
            figures = {name: round(value, 2) for name, value in loop.take_metrics().items()}
            print(collector.steps, collector.episodes, f"{with_key}% with the key", figures, flush=True)
    record |= {
        "cpu_seconds": round(time.process_time() - began),
        "steps": collector.steps,
        "last_100_with_key": sum(episode["score"] >= 100 for episode in collector.recent),
        "last_100_score": round(float(np.mean([episode["score"] for episode in collector.recent])), 1),
        "goals": loop.summary().get("poter", {}).get("goals"),
    }
    write_checkpoint(folder.checkpoint, {"loop": loop.state_dict(), "record": record})
    for name, write in loop.files().items():
        replace(folder.path / name, write)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arm", choices=["sil", "sil+poter"])
    parser.add_argument("--steps", type=int, default=512_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, default=Path("runs/montezuma"))
    arguments = parser.parse_args()
    folder = RunFolder(arguments.runs / f"{arguments.arm}-{arguments.seed}")
    folder.path.mkdir(parents=True, exist_ok=True)
    with computing(1):
        record = train(arguments.arm, arguments.steps, arguments.seed, folder)
    earlier = tables.read("poter_montezuma")
    kept = [row for row in earlier if (row["arm"], int(row["seed"])) != (arguments.arm, arguments.seed)]
    tables.write("poter_montezuma", [*kept, record])


if __name__ == "__main__":
    main()
