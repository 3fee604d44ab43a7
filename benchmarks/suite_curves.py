"""The real simulators, each beside the same learner without exploration and a random policy.

    python benchmarks/suite_curves.py [NAME ...] [--policies default none random] [--steps N] [--runs FOLDER]

A run has seed 0, and stops at its target or its budget. One that is already in FOLDER goes on, and its row is
replaced. Writes results/suite_curves/NAME-POLICY.csv and results/suite_scores.csv.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tables
import torch

import offtrail
from offtrail.agents.base import Agent
from offtrail.core.spaces import Spaces
from offtrail.envs import find_task
from offtrail.envs.episodes import summarise
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.config.schema import overlay
from offtrail.experiments.evaluation.episodes import play


class Case(NamedTuple):
    env: str
    episodes: int  # of evaluation
    settings: dict
    unseen: dict | None = None  # the env's options for a second evaluation


MONTEZUMA, MARIO = "ALE/MontezumaRevenge-v5", "SuperMarioBros-1-1-v3"
NO_EXPLORATION = {"bonus": "none", "search": False}
FIGURES = ["mean_return", "success_rate", "task/progress"]
POLICIES = ["default", "none", "random"]
RUNS = {
    "montezuma": Case(MONTEZUMA, 30, {"preset": "long-path-montezuma"}),
    "poter": Case(MONTEZUMA, 30, {"preset": "poter-first-room"}),
    "mario-search": Case(MARIO, 50, {"preset": "long-path-mario"}),
    "mario": Case(MARIO, 40, {"preset": "curious-mario"}),
    "procgen": Case(
        "Procgen/MazeHard-v0",
        400,
        {"preset": "window", "steps": "3M", "until_return": 8.7, "task": {"options": {"start_level": 1}}},
        {"start_level": 1000, "num_levels": 100_000},
    ),
    "antmaze": Case("AntMaze_UMaze-v5", 50, {"preset": "far-goals", "steps": "900k"}),
    "freeway": Case("ALE/Freeway-v5", 10, {"preset": "freeway"}),
}
ALSO_WITHOUT = {  # where exploration is more than a bonus and a search
    "poter": {"poter": False},
    "antmaze": {"her": False, "agent": "sac"},
    "freeway": {"dqn": {"hold": 1}},
}


class RandomAgent(Agent):
    def exploit(self, observations, states, rng, masks=None):
        return self.action_codec.sample(len(observations), rng), states


def random_policy(case: Case) -> dict:
    task = find_task(case.env, resolve({"env": case.env} | case.settings).task.options)
    with closing(task.make(10, 0)) as envs:
        outcomes = play(
            RandomAgent(Spaces.of(envs), None, 0, torch.device("cpu")), envs, task, case.episodes, 0
        )
    scores = [outcome["score"] for outcome in outcomes]
    return summarise(outcomes) | {"std_return": np.std(scores), "episodes": len(scores)}


def write(name: str, rows: list[dict]) -> None:
    tables.write(
        name, [{k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    )


def trained(name: str, policy: str, folder: Path, steps: str | None) -> dict[str, dict]:
    """The results of a run, by the policy's name in the table."""
    case = RUNS[name]
    if folder.exists():
        run = offtrail.resume(folder, steps)
    else:
        without = [NO_EXPLORATION, ALSO_WITHOUT.get(name, {})] if policy == "none" else []
        log = {"log": {"eval_episodes": case.episodes}} | ({"steps": steps} if steps else {})
        run = offtrail.train(case.env, out=folder, **overlay(case.settings, log, *without))
    curve = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    some = curve[:: -max(1, len(curve) // 50)][::-1]
    write(
        f"suite_curves/{name}-{policy}", [{key: row.get(key) for key in ["steps", *FIGURES]} for row in some]
    )
    results = {policy: run.summary | {"episodes": run.summary["evaluation_episodes"]}}
    if case.unseen:
        results[f"{policy}, unseen levels"] = offtrail.evaluate(folder, case.episodes, options=case.unseen)
    return {key: each | {"cpu_seconds": round(run.cpu_seconds)} for key, each in results.items()}


def measure(name: str, policy: str, runs: Path, steps: str | None) -> None:
    if policy == "random":
        results = {policy: random_policy(RUNS[name])}
    else:
        results = trained(name, policy, runs / f"{name}-{policy}", steps)
    rows = [old for old in tables.read("suite_scores") if old["run"] != name or old["policy"] not in results]
    for label, result in results.items():
        row = {"run": name, "policy": label}
        row |= {key: result.get(key) for key in ["episodes", "steps", "cpu_seconds", *FIGURES]}
        rows.append(row | {"return_standard_error": result["std_return"] / np.sqrt(result["episodes"] - 1)})
        print(rows[-1], flush=True)
    write("suite_scores", sorted(rows, key=lambda row: (list(RUNS).index(row["run"]), row["policy"])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--steps", help="another budget")
    parser.add_argument("--runs", type=Path, default=Path("runs/suite-curves"))
    arguments = parser.parse_args()
    for name in arguments.names:
        for policy in arguments.policies:
            measure(name, policy, arguments.runs, arguments.steps)
