"""Each example runs briefly, in an empty folder."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBER = r"-?\d+\.?\d*"

# The library that it needs, its steps, and what it must print.
RUNS = {
    "custom_env": (None, 2048, rf"success rate {NUMBER} after \d+ steps"),
    "custom_reward": (None, 2048, rf"(?s)passed: \w+.*success rate {NUMBER}"),
    "dqn": (None, 800, r"steps 800  return"),
    "mix": (None, 1024, r"(?s)bonus/count .*bonus/e3b .*bonus/rnd .*loss/e3b_inverse .*loss/rnd_prediction"),
    "ppo": (None, 2048, rf"steps 2048  return {NUMBER}  bonus weight 0\.\d*[1-9]"),
    "sb3_ppo": ("stable_baselines3", 2048, rf"(?s)bonus/.*e3b_inverse.*mean return {NUMBER}"),
    "sb3_sac": ("stable_baselines3", 160, rf"mean return {NUMBER}"),
    "torchrl_collector": ("torchrl", 1000, rf"task -1\.000 \+ bonus {NUMBER} = reward {NUMBER}"),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_example_runs(path, tmp_path, monkeypatch, capsys):
    library, steps, expected = RUNS[path.stem]
    if library:
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), str(steps)])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out)
