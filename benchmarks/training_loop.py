"""The trainer's loop without a run around it, for the scripts that time a stretch of training."""

from typing import Any

from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve


def build(seed: int, **settings: Any) -> Any:
    config = resolve(settings)
    task = build_task(config)
    return build_loop(config, task, task.make(config.task.num_envs, seed), seed)


def advance(loop: Any, steps: int) -> None:
    end = loop.collector.steps + steps
    while loop.collector.steps < end:
        loop.advance()
