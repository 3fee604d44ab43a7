"""Run folders with chosen results, written without training."""

import json

import numpy as np

from offtrail.core.tables import merge
from offtrail.experiments.folder import RunFolder

SUMMARY = {"status", "error", "success_rate", "steps_to_success", "versions", "evaluation_episodes"}
SUMMARY |= {"search", "diagnosis", "coverage", "steps_to_first_reward"}


def write_run(path, score=0.5, *, reached=None, rows=10, maps=False, **given):
    """A run whose return climbs in a line to `score` at step `reached`. Other keywords are settings."""
    settings = {key: value for key, value in given.items() if key not in SUMMARY}
    config = merge({"env": "Grid-v0", "bonus": "none", "agent": "ppo", "steps": 1000, "seed": 0}, settings)
    reached = reached or config["steps"]
    solved = given.get("steps_to_success")
    summary = {"status": "finished", "error": None, "steps": reached, "mean_return": score}
    summary |= {"success_rate": 1.0 if solved else 0.0, "steps_to_success": None}
    summary |= {
        "seconds_to_success": solved and solved / 100,
        "cpu_seconds": reached / 100,
        "wall_seconds": 1,
    }
    summary |= {"versions": {"offtrail": "0.1.0"}} | {key: given[key] for key in SUMMARY & given.keys()}
    folder = RunFolder(path)
    path.mkdir(parents=True)
    folder.write_config(config)
    folder.write_summary(summary)
    with folder.metrics.open("w") as file:
        for share in np.arange(1, rows + 1) / rows:
            row = {"steps": round(reached * share), "mean_return": score * share}
            if "coverage" in given:
                row["coverage"] = round(given["coverage"] * share)
            if config["bonus"] != "none":
                row |= {"bonus/total": 0.01, "bonus/weight": 0.1}
                row |= {f"bonus/{term}": 1 / share for term in config["bonus"].split("+")}
            file.write(json.dumps(row) + "\n")
    if maps:
        visits = np.zeros((8, 3, 4), int)
        visits[:4, 0, 0], visits[4:, 2, 3] = 10, 20
        np.savez(path / "visits.npz", visits=visits, bonus=visits * 0.5, steps=np.arange(1, 9) * reached // 8)
    return path


def write_seeds(root, scores, name=None, **given):
    name = name or f"{given.get('env', '')}-{given.get('bonus', 'none')}"
    return [
        write_run(root / f"{name}-{seed}", score, seed=seed, **given) for seed, score in enumerate(scores)
    ]
