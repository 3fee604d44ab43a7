import json
import os
import pty
import shlex
import subprocess
import sys

import imageio.v3 as imageio
import pytest
from commands import QUICK, call, spawn

EMPTY = "MiniGrid-Empty-5x5-v0"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_solves_its_task_and_the_command_that_it_prints_confirms_it(tmp_path, capsys):
    assert call("train", "MiniGrid-MultiRoom-N2-S4-v0", "--until-success", "0.95") == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "Success reached 95% at step" in printed
    assert call(*shlex.split(printed.splitlines()[-1])[2:], "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["success_rate"] >= 0.9) == (100, True)
    assert len(imageio.imread(tmp_path / "agent.gif")) > 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train"], "Name an env"),
        (["train", "MiniGrid-DorKey-8x8-v0"], "Did you mean 'MiniGrid-DoorKey-8x8-v0'"),
        (["train", "cartpole-v1"], "Did you mean 'CartPole-v1'"),
        (["train", "no_such_module:Env-v0"], "no_such_module"),
        (["train", EMPTY, "--bonus", "e3c"], "Did you mean 'e3b'"),
        (["train", EMPTY, "--agent", "pp0"], "Did you mean 'ppo'"),
        (["train", EMPTY, "--agent", "sac"], "Use dqn or ppo"),
        (["train", EMPTY, "--preset", "rlexplore-minigri"], "Did you mean 'rlexplore-minigrid'"),
        (["train", EMPTY, "--steps", "-5"], "steps must be at least 1"),
        (["train", EMPTY, "--steps", "many"], "2M"),
        (["train", EMPTY, "--seed", "-1"], "seed must be at least 0"),
        (["train", EMPTY, "--until-success", "95"], "until_success must be at most 1"),
        (["train", EMPTY, "--until-success", "nan"], "until_success must be a number"),
        (["train", EMPTY, "--until-return", "inf"], "until_return must be finite"),
        (["train", EMPTY, "--until-return", "1", "--until-success", "1"], "both set"),
        (["train", EMPTY, "--init", "nowhere"], "no run in nowhere"),
        (["train", EMPTY, "--no-search", "--set", "search.max_cells=99"], "without --search"),
        (["train", EMPTY, "--device", "gpu"], "auto, cpu"),
        (["train", EMPTY, "--set", "ppo.entropi=0"], "Did you mean 'ppo.entropy'"),
        (["train", EMPTY, "--set", "lr=1"], "ppo.lr"),
        (["train", EMPTY, "--set", "ppo.lr=-1"], "ppo.lr must be above 0"),
        (["train", EMPTY, "--set", "ppo.lr"], "SECTION.KEY=VALUE"),
        (["train", EMPTY, "--set", "ppo=3"], "ppo.KEY=VALUE"),
        (["train", EMPTY, "--set", "ppo.memory=rnn"], "none, gru, lstm"),
        (["train", EMPTY, "--set", "ppo.bptt=7"], "must divide rollout"),
        (["train", EMPTY, "--set", "dqn.lr=1"], "--agent dqn"),
        (["train", EMPTY, "--set", "reward.betta=1"], "beta"),
        (["train", EMPTY, "--set", "task.num_envs=1e9"], "at most 65,536"),
        (["train", EMPTY, "--set", "ppo.rollout=1e9"], "GB"),
        (["train", EMPTY, "--set", "task.options.layout_seed=x"], "layout_seed"),
        (["train", "CartPole-v1", "--set", "task.options.size=3"], "does not take the option 'size'"),
        (["train", EMPTY, "--config", "nowhere.toml"], "Cannot read nowhere.toml"),
        (["train", EMPTY, "--stepz", "3"], "--steps"),
        (["eval", "nowhere"], "no folder nowhere"),
        (["resume", "."], "no config.toml"),
        (["list", "reward"], "Did you mean 'rewards'"),
    ],
)
def test_a_mistake_exits_with_2_names_its_cause_and_writes_nothing(tmp_path, capsys, arguments, words):
    assert call(*arguments) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_folder_that_holds_a_run_is_never_overwritten(tmp_path, capsys):
    assert call("train", EMPTY, *QUICK, "--out", "run") == 0
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert call("train", EMPTY, *QUICK, "--out", "run", "--seed", "1") == 2
    assert "offtrail resume run" in capsys.readouterr().err
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


def test_without_out_each_run_gets_its_own_folder(tmp_path):
    assert call("train", EMPTY, *QUICK) == call("train", EMPTY, *QUICK) == 0
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 2


@pytest.mark.parametrize(
    ("what", "entry"),
    [
        ("rewards", "e3b"),
        ("agents", "sac"),
        ("envs", "N12-S10"),
        ("presets", "Table"),
        ("settings", "ppo.lr"),
        ("settings", "reward.ridge"),
    ],
)
def test_list(capsys, what, entry):
    assert call("list", what) == 0
    assert entry in capsys.readouterr().out


def test_on_a_terminal_progress_is_a_live_bar():
    reader, terminal = pty.openpty()
    process = spawn("train", EMPTY, *QUICK, stdout=terminal, env={"TERM": "xterm", "COLUMNS": "100"})
    assert process.wait(300) == 0
    shown = os.read(reader, 2**16).decode()
    assert all(word in shown for word in ("\x1b[", "━", "/s", "return", "success", "left"))


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("offtrail.cli", ["torch", "numpy", "gymnasium"]),
        ("offtrail.rewards", ["minigrid", "matplotlib", "typer", "offtrail.envs"]),
    ],
)
def test_imports_stay_light(module, absent):
    code = f"import sys, {module}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_garbage_collector_never_passes_over_pytorch():
    code = (
        "import gc; from offtrail.cli.startup import load; load('training'); import torch;"
        "print(gc.isenabled(), any(each is torch.nn.Module for each in gc.get_objects()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False\n"
