"""The tutorial, followed as a reader would: each file saved and each command run, in order."""

import csv
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import offtrail

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
PROGRAMS = {"offtrail": [sys.executable, "-m", "offtrail"], "python": [sys.executable]}


def follow(folder):
    """What each command printed."""
    paths = [str(Path(offtrail.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, "text": True}
    blocks = re.findall(
        r"^```(py|toml|sh)\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    for language, block in blocks:
        if language != "sh":
            (folder / block.split()[1]).write_text(block)  # its first line is a comment with its name
            continue
        for program, *arguments in map(shlex.split, block.replace("\\\n", " ").splitlines()):
            done = subprocess.run(
                [*PROGRAMS[program], *arguments], capture_output=True, check=False, **options
            )
            assert done.returncode == 0, done.stderr
            yield done.stdout + done.stderr


def test_it_goes_from_a_stalled_run_to_a_figure_and_a_policy_that_solves_the_task(tmp_path):
    stalled, *_, played = printed = list(follow(tmp_path))
    print(*printed, sep="\n")
    assert "no positive reward" in stalled
    assert "--bonus none" in stalled
    assert list((tmp_path / "runs/plain/report_files").glob("*-map-*.png"))
    assert (tmp_path / "paper/cave_files/learning-2-coverage-Cave.pdf").exists()
    with (tmp_path / "paper/cave_files/results.csv").open(newline="") as file:
        plain, counted = csv.DictReader(file)
    assert [(row["method"], row["solved"]) for row in (plain, counted)] == [
        ("PPO", "0"),
        ("PPO + counts", "2"),
    ]
    assert float(counted["coverage"]) > 1.3 * float(plain["coverage"])
    assert int(re.search(r"(\d+) of 20", played)[1]) >= 16
