"""Calling the command line, in this process or in another."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from offtrail.cli import main

QUICK = ["--steps", "256", "--set", "task.num_envs=4", "ppo.rollout=16", "log.eval_episodes=2"]


def call(*arguments):
    """The exit status of `offtrail ARGUMENTS`. An exception that would print a traceback is raised."""
    with mock.patch.object(sys, "argv", ["offtrail", *map(str, arguments)]):
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0
    return 0


def spawn(*arguments, env=(), find_test_envs=True, **options):
    paths = [*([str(Path(__file__).parent)] if find_test_envs else []), os.environ.get("PYTHONPATH")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | dict(env)
    command = [sys.executable, "-m", "offtrail", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=variables, **pipes | options)
