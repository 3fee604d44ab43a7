"""Evaluating a saved run on episodes that it has not seen."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.envs.episodes import summarise
from offtrail.experiments import guidance
from offtrail.experiments.building import build_task, check_trust, computing
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.config import Config
from offtrail.experiments.episodes import play
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.policy import load_agent
from offtrail.experiments.video import Recorder, check_video_path

MOST_EPISODES = 10**6
ENVS = 20


def evaluate(
    folder: str | Path,
    episodes: int | None = None,
    *,
    seed: int = 0,
    video: str | Path | None = None,
    env: Callable[..., Any] | None = None,
    trust: bool = False,
    device: str = "cpu",
) -> dict[str, Any]:
    """The mean return, its deviation, the success rate and the mean length of fresh episodes.

    MiniGrid tasks run on the `minigrid` package.

    Args:
        folder: The run's folder.
        episodes: How many to play. By default as many as the run's own evaluations, up to 100.
        seed: Chooses the episodes. No value gives the seeds of training.
        video: A GIF file to which one more episode is written.
        env: The function that makes the env, if the run was started with one.
        trust: Whether to import the modules that the run's config names.
        device: Where the network runs.
    """
    found = RunFolder(folder)
    config = Config.from_table(found.read_config())
    episodes = min(config.log.eval_episodes or 100, 100) if episodes is None else episodes
    if not 1 <= episodes <= MOST_EPISODES:
        raise InputError(f"episodes must be between 1 and {MOST_EPISODES:,}, but is {episodes}.")
    if seed < 0:
        raise InputError(f"seed must be at least 0, but is {seed}.")
    if video is not None:
        check_video_path(Path(video))
    check_trust(config.user_modules(with_bonus=False), trust)
    task = build_task(config, env)
    state = read_checkpoint(found.checkpoint)
    agent = load_agent(found, config, state, device)
    goals = guidance.saved_goals(config, state)
    seed = derive_seed(seed, "evaluation")
    with computing(1):
        if video is not None:
            with closing(task.make_for_evaluation(1, seed, render=True)) as envs:
                recorder = Recorder(envs)
                play(
                    agent,
                    guidance.following(envs, config, task, goals),
                    task,
                    1,
                    seed,
                    on_step=recorder.capture,
                )
            recorder.write(Path(video))
        with closing(task.make_for_evaluation(min(episodes, ENVS), seed)) as envs:
            outcomes = play(agent, guidance.following(envs, config, task, goals), task, episodes, seed)
    result = {"env": config.run.env, "steps": state["loop"]["collector"]["steps"], "episodes": len(outcomes)}
    return result | summarise(outcomes) | {"std_return": float(np.std([o["score"] for o in outcomes]))}
