"""`offtrail check`."""

import sys
from contextlib import closing, redirect_stdout
from typing import Annotated, Any

from typer import Argument, Exit, Option

STEPS, ENVS = 48, 2


def check(
    reward: Annotated[str, Argument(metavar="MODULE:REWARD", help="Your class, a method's name or a mix.")],
    env: Annotated[str | None, Option("--env", metavar="ENV", help="Use random steps in this env.")] = None,
) -> None:
    """Try a reward against what every reward must do."""
    from offtrail.core.errors import shell_quote
    from offtrail.rewards import resolve_options
    from offtrail.rewards.checker import explain, run_checks

    resolve_options(reward, {})  # a mistyped name is refused before a simulator starts
    spaces, samples = (None, None) if env is None else _random_steps(env)
    failures = 0
    for outcome in run_checks(reward, spaces, samples=samples):
        print(f"{'FAIL' if outcome.error else 'ok  '}  {outcome.name}: {outcome.title}", flush=True)
        if outcome.error:
            failures += 1
            print(f"      {explain(outcome.error)}")
    if failures:
        print(f"{reward} failed {failures} of the checks.")
        raise Exit(1)
    env = shell_quote(env or "MiniGrid-DoorKey-8x8-v0")
    print(f"{reward} passed. Try: offtrail train {env} --bonus {shell_quote(reward)}")


def _random_steps(env: str) -> tuple[Any, Any]:
    """The env's spaces, and transitions from random actions."""
    import numpy as np

    from offtrail.envs import Collector, Step, make

    with redirect_stdout(sys.stderr), closing(make(env, ENVS)) as envs:  # simulators print banners
        collector, rng = Collector(envs, seed=0), np.random.default_rng(0)
        steps = [collector.step(collector.maker.action_codec.sample(ENVS, rng)) for _ in range(STEPS)]
    return collector.spaces, collector.maker.transitions(Step.stack(steps))
