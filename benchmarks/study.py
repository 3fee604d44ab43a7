"""The seven questions of the RLeXplore paper, at a scale that one core finishes in a quarter of an hour.

    python benchmarks/study.py [--seeds 4]

Each question changes one setting of a shared baseline. The runs share this process. Writes results/study.csv.
"""

import argparse
import tempfile

import numpy as np
import tables
from scipy import stats

import offtrail
from offtrail.core.tables import merge
from offtrail.experiments.sweeps.grid import read_sweep

BASELINE = {
    "env": "MiniGrid-MultiRoom-N4-S5-v1",
    "steps": 180_000,
    "task": {"num_envs": 32, "options": {"layout_seed": 0}},
    "log": {"every": 4096, "eval_episodes": 100, "tensorboard": False},
    "ppo": {"encoder": "grid", "features": 128, "hidden": 64, "memory": "none", "memory_size": 64}
    | {
        "rollout": 64,
        "epochs": 2,
        "minibatch": 1024,
        "optimiser": "muon",
        "lr": 1.5e-3,
        "lr_schedule": "constant",
        "entropy": 0.01,
        "entropy_floor": 0.0,
    },
    "reward": {"beta": 0.0025, "kappa": 0.0, "obs_norm_type": "rms", "rwd_norm_type": "rms"}
    | {"weight_init": "orthogonal", "encoder_model": "mlp", "latent_dim": 32},
}
METHODS = ["rnd", "e3b"]  # one lifelong bonus and one episodic
CHANGES = [
    ("Q1", "reward", "obs_norm_type", "none"),
    ("Q2", "reward", "rwd_norm_type", "none"),
    ("Q2", "reward", "rwd_norm_type", "minmax"),
    ("Q3", "reward", "update_proportion", 0.5),
    ("Q3", "reward", "update_proportion", 0.1),
    ("Q3", "reward", "update_proportion", 0.01),
    ("Q4", "reward", "weight_init", "default"),
    ("Q5", "ppo", "memory", "lstm"),
    ("Q6", "ppo", "value_heads", 2),
]


def conditions() -> dict[tuple[str, str, str], dict]:
    """The settings of each (question, bonus, change)."""
    found = {("baseline", bonus, ""): {"bonus": bonus} for bonus in ["none", *METHODS]}
    for question, section, key, value in CHANGES:
        for bonus in METHODS:
            found[question, bonus, f"{section}.{key}={value}"] = {"bonus": bonus, section: {key: value}}
    for bonus in read_sweep("q7")["bonus"]:
        if bonus not in METHODS:
            found["Q7", bonus, ""] = {"bonus": bonus}
    return found


def summarise(runs: dict[tuple[str, str, str], list[dict]]) -> list[dict]:
    """A row for each condition. A change is set against its own bonus, and a mix against its better part."""
    returns = {name: np.array([run["mean_return"] for run in some]) for name, some in runs.items()}
    alone = {bonus: returns[question, bonus, change] for question, bonus, change in runs if not change}
    rows = []
    for (question, bonus, change), ours in returns.items():
        against = "none"
        if change or "+" in bonus:
            against = max(bonus.split("+"), key=lambda part: alone[part].mean())
        difference = ours.mean() - alone[against].mean()
        low = high = np.nan
        if bonus != "none" and ours.var() + alone[against].var() > 0:
            low, high = stats.ttest_ind(ours, alone[against], equal_var=False).confidence_interval()
        figures = {"mean_return": ours.mean(), "difference": difference, "low": low, "high": high}
        seeds = runs[question, bonus, change]
        rows.append(
            {"question": question, "bonus": bonus, "change": change, "against": against}
            | {key: f"{value:.3f}" for key, value in figures.items()}
            | {"returns": " ".join(f"{value:.2f}" for value in ours)}
            | {"solved": sum(run["steps_to_success"] is not None for run in seeds)}
            | {"cpu_seconds": round(sum(run["cpu_seconds"] for run in seeds))}
        )
    return rows


def train(settings: dict, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return offtrail.train(out=folder, seed=seed, progress=False, **merge(BASELINE, settings)).summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    seeds = range(parser.parse_args().seeds)
    runs = {name: [train(case, seed) for seed in seeds] for name, case in conditions().items()}
    tables.write("study", summarise(runs))


if __name__ == "__main__":
    main()
