"""Switch off each rule of the default in turn: `python benchmarks/ablation.py [RULE ...] [--seeds N]`.

A rule is switched off by an edit to a copy of the source, so the product has no switch for it. Rows go to
results/ablation.csv as they finish, with a digest of the source, and rows that are already there are not run
again. The rule "none" is the source as it stands.
"""

import argparse
import hashlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import tables
from ablation_rules import RULES
from ablation_trials import Rule, Trial

SOURCE = Path(__file__).parents[1] / "src" / "offtrail"
FIRST_SEED = 100  # the rules are chosen by this table, so it has seeds of its own


def digest(source: Path) -> str:
    files = sorted(path for path in source.rglob("*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:7]


def edited(rule: Rule) -> str:
    text = (SOURCE / rule.file).read_text()
    if text.count(rule.old) != 1:
        raise SystemExit(f"{rule.file} must hold this once: {rule.old}")
    return text.replace(rule.old, rule.new)


@contextmanager
def process_without(rule: Rule | None) -> Iterator[ProcessPoolExecutor]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(SOURCE, Path(folder, "offtrail")))
        if rule is not None:
            (copy / rule.file).write_text(edited(rule))
        if rule is not None and "kernels.compiling" in edited(rule):
            for cached in (copy / rule.file).parent.glob("__pycache__/*.nb?"):
                cached.unlink()  # Numba does not notice an edit to a function that another file calls
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, import_from, (folder,)) as pool:
            yield pool


def import_from(folder: str) -> None:
    sys.path.insert(0, folder)


def search(trial: Trial, seed: int) -> tuple[int, bool, float, int]:
    from offtrail.envs import find_task
    from offtrail.search import Search, SearchSettings

    settings = dict(trial.settings)
    target = settings.pop("until_return", None)
    task = find_task(trial.env, settings.pop("options", None))

    def is_done() -> bool:
        return running.solved if target is None else bool(running.record and running.record.score >= target)

    with closing(Search(task, seed, SearchSettings(**settings), budget=trial.steps)) as running:
        running.advance(trial.steps, is_done)
        score, length = running.record[:2] if running.record else (0.0, 0)
        return running.steps, is_done() or running.solved, score, length


def train(trial: Trial, seed: int) -> tuple[int, bool, float, int]:
    import offtrail

    with tempfile.TemporaryDirectory() as folder:
        run = offtrail.train(
            trial.env, out=folder, seed=seed, steps=trial.steps, progress=False, **trial.settings
        )
    facts = run.summary
    return facts["steps"], facts["steps_to_success"] is not None, facts["mean_return"] or 0, facts["coverage"]


def measure(trial: Trial, seed: int) -> dict[str, object]:
    began = time.process_time()
    steps, reached, score, size = (search if trial.is_search else train)(trial, seed)
    row = {"steps": steps, "reached": reached, "score": f"{score:.4g}"}
    row["cpu_ms"] = round(1000 * (time.process_time() - began))
    return row | {"length" if trial.is_search else "cells": size}


def fill(name: str, rule: Rule | None, trials: list[Trial], seeds: int | None) -> None:
    source = digest(SOURCE)
    by_name = {(trial.kind, trial.env): trial for trial in trials}
    cases = [
        {"source": source, "rule": name, "kind": trial.kind, "env": trial.env, "seed": FIRST_SEED + number}
        for trial in by_name.values()
        for number in range(seeds or trial.seeds)
    ]
    with process_without(rule) as pool:
        tables.fill(
            "ablation",
            cases,
            lambda source, rule, kind, env, seed: pool.submit(measure, by_name[kind, env], seed).result(),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RULES), metavar="RULE", help=", ".join(RULES))
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    os.environ.setdefault("MUJOCO_GL", "disable")
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in options.names:
        fill("none", None, RULES[name].trials, options.seeds)
        fill(name, RULES[name], RULES[name].trials, options.seeds)
