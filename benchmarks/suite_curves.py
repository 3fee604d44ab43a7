"""One short learning curve for each suite, beside a uniformly random policy.

    python benchmarks/suite_curves.py [NAME ...] [--runs FOLDER]

Each run takes minutes on one core, so tasks and networks are far smaller than the papers'. A run that is
already in FOLDER is resumed. Writes results/suite_curves/NAME.csv, and NAME's rows of
results/suite_scores.csv.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import tables
import torch

import offtrail
from offtrail.agents.base import Agent
from offtrail.core.spaces import Spaces
from offtrail.envs import find_task
from offtrail.envs.episodes import summarise
from offtrail.experiments.evaluation.episodes import play

SMALL = {"features": 128, "lr": 1e-3, "clip": 0.2, "minibatch": 128}
# name: (evaluation episodes, settings)
RUNS = {
    "freeway": (
        8,
        {
            "env": "ALE/Freeway-v5",
            "bonus": "rnd",
            "steps": 65_536,
            "ppo": SMALL | {"encoder": "espeholt", "epochs": 2, "rollout": 64},
            "reward": {"encoder_model": "espeholt", "update_proportion": 0.25},
        },
    ),
    "procgen": (
        100,
        {
            "env": "Procgen/MazeEasy-v0",
            "bonus": "noveld",
            "steps": 114_688,
            "task": {"num_envs": 16, "options": {"num_levels": 1, "start_level": 9}},
            "ppo": SMALL | {"epochs": 2, "rollout": 64},
        },
    ),
    "mario": (
        12,
        {
            "env": "SuperMarioBros-1-1-v3",
            "bonus": "e3b",
            "steps": 131_072,
            "task": {"reward_weight": 0},
            "ppo": SMALL | {"encoder": "espeholt", "epochs": 3, "rollout": 64, "gamma": 0.95, "lr": 5e-4},
            "reward": {"encoder_model": "espeholt", "latent_dim": 64, "update_proportion": 0.1},
        },
    ),
    "pointmaze": (
        100,
        {
            "env": "PointMaze_UMaze-v3",
            "bonus": "none",
            "steps": 61_440,
            "sac": {"hidden": 128, "batch_size": 128, "n_step": 3},
        },
    ),
}


class RandomAgent(Agent):
    def exploit(self, observations, states, rng):
        return self.action_codec.sample(len(observations), rng), states


def random_policy(settings: dict, episodes: int) -> dict:
    task = find_task(settings["env"], settings.get("task", {}).get("options"))
    with closing(task.make(1, 0)) as envs:
        outcomes = play(RandomAgent(Spaces.of(envs), None, 0, torch.device("cpu")), envs, task, episodes, 0)
    return summarise(outcomes) | {"std_return": np.std([outcome["score"] for outcome in outcomes])}


def write(name: str, rows: list[dict]) -> None:
    tables.write(
        name, [{k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    )


def measure(name: str, folder: Path) -> None:
    episodes, settings = RUNS[name]
    if folder.exists():
        run = offtrail.resume(folder, settings["steps"], progress=False)
    else:
        log = {"eval_episodes": 0, "tensorboard": False, "every": 4096}
        run = offtrail.train(out=folder, progress=False, log=log, **settings)
    figures = ["mean_return", "success_rate", "mean_length", "task/progress"]
    curve = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    columns = ["steps", "cpu_seconds", "episodes", *figures]
    write(f"suite_curves/{name}", [{key: row.get(key) for key in columns} for row in curve])

    rows = []
    for policy, steps, seconds, result in [
        ("random", 0, 0, random_policy(settings, episodes)),
        ("trained", run.steps, round(run.cpu_seconds), offtrail.evaluate(folder, episodes)),
    ]:
        row = {"run": name, "policy": policy, "steps": steps, "cpu_seconds": seconds, "episodes": episodes}
        row["return_standard_error"] = result["std_return"] / np.sqrt(episodes - 1)
        rows.append(row | {key: result.get(key) for key in figures})
        print(rows[-1], flush=True)
    write("suite_scores", [row for row in tables.read("suite_scores") if row["run"] != name] + rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--runs", type=Path, default=Path("runs/suite-curves"))
    arguments = parser.parse_args()
    for name in arguments.names:
        measure(name, arguments.runs / name)
