"""The default recipe on the real simulators, beside a run without exploration and a random policy.

    python benchmarks/suite_curves.py [NAME ...] [--policies default none random] [--steps N] [--runs FOLDER]

A run has seed 0, and stops at its target or its budget. One that is already in FOLDER goes on, and its row is
replaced. Writes results/suite_curves/NAME-POLICY.csv and results/suite_scores.csv.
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

FIGURES = ["mean_return", "success_rate", "task/progress"]
RUNS = {  # name: (evaluation episodes, settings)
    "freeway": (8, {"env": "ALE/Freeway-v5", "steps": "2M", "until_return": 30}),
    "procgen": (400, {"env": "Procgen/MazeHard-v0", "steps": "10M", "until_return": 6.5}),
    "mywayhome": (100, {"env": "ViZDoom/MyWayHome-v0", "steps": "3M", "until_success": 0.9}),
    "mario": (16, {"env": "SuperMarioBros-1-1-v3", "steps": "500k", "task": {"reward_weight": 0}}),
    "montezuma": (
        16,
        {"env": "ALE/MontezumaRevenge-v5", "steps": "10M", "until_return": 400, "search": True},
    ),
    "antmaze": (
        64,
        {"env": "AntMaze_UMaze-v5", "steps": "1M", "agent": "ppo", "reward": {"observe": [0, 1]}},
    ),
}
POLICIES = {"default": {}, "none": {"bonus": "none", "search": False}, "random": None}


class RandomAgent(Agent):
    def exploit(self, observations, states, rng, masks=None):
        return self.action_codec.sample(len(observations), rng), states


def random_policy(env: str, episodes: int) -> dict:
    task = find_task(env)
    with closing(task.make(8, 0)) as envs:
        outcomes = play(RandomAgent(Spaces.of(envs), None, 0, torch.device("cpu")), envs, task, episodes, 0)
    return summarise(outcomes) | {"std_return": np.std([outcome["score"] for outcome in outcomes])}


def write(name: str, rows: list[dict]) -> None:
    tables.write(
        name, [{k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    )


def trained(name: str, policy: str, folder: Path, steps: str | None) -> dict:
    episodes, settings = RUNS[name]
    if folder.exists():
        run = offtrail.resume(folder, steps)
    else:
        settings = settings | POLICIES[policy] | ({"steps": steps} if steps else {})
        run = offtrail.train(out=folder, log={"tensorboard": False}, **settings)
    curve = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    some = curve[:: -max(1, len(curve) // 50)][::-1]
    write(
        f"suite_curves/{name}-{policy}", [{key: row.get(key) for key in ["steps", *FIGURES]} for row in some]
    )
    return offtrail.evaluate(folder, episodes) | {"steps": run.steps, "cpu_seconds": round(run.cpu_seconds)}


def measure(name: str, policy: str, runs: Path, steps: str | None) -> None:
    episodes, settings = RUNS[name]
    if policy == "random":
        result = random_policy(settings["env"], episodes)
    else:
        result = trained(name, policy, runs / f"{name}-{policy}", steps)
    row = {"run": name, "policy": policy, "episodes": episodes}
    row |= {key: result.get(key) for key in ["steps", "cpu_seconds", *FIGURES]}
    row["return_standard_error"] = result["std_return"] / np.sqrt(episodes - 1)
    print(row, flush=True)
    others = [old for old in tables.read("suite_scores") if (old["run"], old["policy"]) != (name, policy)]
    order = [(run, policy) for run in RUNS for policy in POLICIES]
    write("suite_scores", sorted([*others, row], key=lambda row: order.index((row["run"], row["policy"]))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--steps", help="another budget")
    parser.add_argument("--runs", type=Path, default=Path("runs/suite-curves"))
    arguments = parser.parse_args()
    for name in arguments.names:
        for policy in arguments.policies:
            measure(name, policy, arguments.runs, arguments.steps)
