"""Evaluating a saved run on episodes that it has not seen."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError
from offtrail.core.imports import restricted_imports
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.threads import computing
from offtrail.experiments import guidance
from offtrail.experiments.building import build_task
from offtrail.experiments.checkpoint import check_spaces_fit, read_checkpoint
from offtrail.experiments.config.sources import named_modules, saved_config
from offtrail.experiments.evaluation.episodes import Budget, describe_outcomes, play
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.policy import load_agent, saved_masking
from offtrail.experiments.progress import ProgressBar
from offtrail.experiments.video import Recorder, check_video_path

MOST_EPISODES = 10**6
MOST_ENVS = 20


def evaluate(
    folder: str | Path,
    episodes: int | None = None,
    *,
    seed: int = 0,
    video: str | Path | None = None,
    env: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    trust: bool = False,
    device: str = "cpu",
    max_length: int | None = None,
    progress: bool = True,
    **functions: Mapping[str, Any],
) -> dict[str, Any]:
    """The mean return, success rate and length of fresh episodes, with 95% intervals.

    MiniGrid tasks run on the `minigrid` package.

    Args:
        folder: The run's folder.
        episodes: How many to play. By default as many as the run's own evaluations, up to 100, and fewer
            if they would cost far more steps than the run did.
        seed: Chooses the episodes. No value gives the seeds of training.
        video: A GIF file to which one more episode is written.
        env: The function that makes the env, if the run was started with one, or another env that fits.
        options: Options of the env in place of the run's own, such as other levels.
        trust: Whether to import the modules that the run's config names.
        device: Where the network runs.
        max_length: The steps at which an episode is cut. `cut_episodes` in the result counts those.
        progress: Whether to show the progress of an evaluation that lasts over a second.
        functions: Functions that the run was given as settings, as in `ppo={"encoder": make_encoder}`.
    """
    found = RunFolder(folder)
    changes: dict[str, Any] = {} if max_length is None else {"log": {"eval_max_length": max_length}}
    changes["task"] = {"options": options or {}}
    config = saved_config(found, env, functions, changes, learning=False)
    count = min(config.log.eval_episodes or 100, 100) if episodes is None else episodes
    if not 1 <= count <= MOST_EPISODES:
        raise InputError(f"episodes must be between 1 and {MOST_EPISODES:,}, but is {count}.")
    if seed < 0:
        raise InputError(f"seed must be at least 0, but is {seed}.")
    if video is not None:
        check_video_path(Path(video))
    seed = derive_seed(seed, "evaluation")
    with restricted_imports(not trust, named_modules({"env": env})), computing(1):
        task = build_task(config, env)
        state = read_checkpoint(found.checkpoint)
        agent, goals = load_agent(found, config, state, device), guidance.saved_goals(config, state)
        trained, recent = (state["loop"]["collector"][key] for key in ("steps", "recent"))
        budget = Budget.of(config, task, count, trained, recent)
        masked, optional = saved_masking(state)
        needs_masks = masked and not optional and env is not None

        def run(envs: Any, episodes: int, **options: Any) -> list[dict[str, Any]]:
            check_spaces_fit(state, Spaces.of(envs), config.run.poter, found.checkpoint)
            envs = guidance.following(envs, config, task, goals)
            limit = budget.episode_limit(task, max(envs.num_envs, budget.envs))
            return play(
                agent, envs, task, episodes, seed, max_length=limit, needs_masks=needs_masks, **options
            )

        if video is not None:
            with task.closing(task.make_for_evaluation(1, seed, render=True)) as envs:
                recorder = Recorder(envs)
                run(envs, 1, on_step=lambda _: recorder.capture())
            recorder.write(Path(video))
        with (
            task.closing(task.make_for_evaluation(min(budget.envs, MOST_ENVS), seed)) as envs,
            closing(ProgressBar(0, 1, enabled=progress)) as bar,
        ):
            steps = budget.steps if episodes is None else math.inf
            outcomes = run(
                envs, count, steps=steps, on_step=lambda done: bar.show_evaluation(len(done), count)
            )
    return {"env": config.run.env, "steps": trained, "episodes": len(outcomes)} | describe_outcomes(outcomes)
