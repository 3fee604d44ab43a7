"""No command loses results, writes outside its folder, imports a stranger's code or changes the process."""

import os
import shutil
import sys
from types import SimpleNamespace

import filelock
import gymnasium as gym
import pytest
import tomli_w
import torch
from commands import call
from runs import tiny_run
from toy_envs import Corridor

import offtrail
from offtrail.core import errors
from offtrail.core.tables import merge
from offtrail.core.threads import flushing_denormals
from offtrail.experiments.folder import RunFolder

GRID = "MiniGrid-Empty-5x5-v0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_run(GRID, tmp_path_factory.mktemp("run"), bonus="count", log={"tensorboard": True}).path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[a-z]*") if file.is_file()}


@pytest.mark.parametrize("also_gone", [None, "summary.json", "metrics.jsonl"])
def test_results_without_a_checkpoint_are_kept(folder, capsys, also_gone):
    for name in filter(None, ["checkpoint.pt", also_gone]):
        (folder / name).unlink()
    before = contents(folder)
    assert call("resume", folder) == call("resume", folder, "--steps", 512) == 2
    assert "--config" in capsys.readouterr().err
    assert call("eval", folder) == 2
    assert "resume" not in capsys.readouterr().err
    assert contents(folder) == before


def test_resuming_a_finished_run_keeps_its_result(folder):
    before = (folder / "summary.json").read_bytes()
    assert call("resume", folder) == 0
    assert (folder / "summary.json").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "link", "status"),
    [
        *((name, os.symlink, 2) for name in ("metrics.jsonl", ".lock", "tensorboard")),
        *((name, os.symlink, 0) for name in ("summary.json", "checkpoint.pt", "config.toml", "visits.npz")),
        (".checkpoint.pt.partial", os.symlink, 0),
        (".summary.json.partial", os.link, 0),
        ("metrics.jsonl", os.link, 0),
    ],
)
def test_nothing_is_written_through_a_link(folder, tmp_path, name, link, status):
    (outside := tmp_path / "outside").mkdir()
    if not (folder / name).exists():
        (folder / name).write_text("mine")
    link((folder / name).rename(outside / "target"), folder / name)
    before = contents(outside)
    assert call("resume", folder, "--steps", 320) == status
    assert contents(outside) == before


def test_a_stale_lock_is_named(folder, capsys, monkeypatch):
    class NeverFree(filelock.SoftFileLock):
        def _acquire(self):
            pass

    monkeypatch.setattr(filelock, "FileLock", NeverFree)
    assert call("resume", folder) == 2
    assert str(folder / ".lock") in capsys.readouterr().err


@pytest.mark.parametrize(
    "entry",
    [
        {"env": "planted:Env-v0"},
        {"env": "p:\\x"},
        {"bonus": "rnd+planted:Reward", "reward": {}},
        {"ppo": {"encoder": "planted:encoder"}},
        {"curriculum": {"cell": "planted:cell"}},
    ],
    ids=str,
)
def test_no_route_imports_what_a_strangers_folder_names(folder, capsys, monkeypatch, entry):
    if "curriculum" in entry:
        folder = tiny_run("Maze-A-v0", folder / "maze", agent="q", poter=True).path
    for module in ("planted", "p"):
        (folder / f"{module}.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "config.toml").write_text(tomli_w.dumps(merge(RunFolder(folder).read_config(), entry)))
    refused = [["resume", "."], ["train", "--config", "config.toml"], ["sweep", "config.toml"]]
    refused += [["train", GRID, "--init", "."]] if "ppo" in entry else []
    refused += [["eval", "."]] if "bonus" not in entry else []
    for arguments in refused:
        assert call(*arguments) == 2
        assert "--trust" in capsys.readouterr().err
    assert not (folder / "ran").exists()


def test_the_users_own_module_needs_no_trust_beside_a_runs_config(folder, tmp_path):
    arguments = ["toy_envs:ToyCorridor-v0", "--config", folder / "config.toml", "--out", tmp_path / "new"]
    assert call("train", *arguments, "--bonus", "e3b") == 0
    assert RunFolder(tmp_path / "new").read_config()["reward"] == offtrail.rewards.resolve_options("e3b", {})


def test_a_new_bonus_drops_the_aids_that_a_run_got_unasked(folder):
    aided = {"ppo": {"dares": 8}, "search": {"enabled": "auto"}}
    (folder / "config.toml").write_text(tomli_w.dumps(merge(RunFolder(folder).read_config(), aided)))
    table = RunFolder(
        tiny_run(GRID, folder / "new", config=folder / "config.toml", bonus="none").path
    ).read_config()
    assert (table["ppo"]["dares"], table["search"]) == (0, False)


def test_a_written_config_keeps_the_options_that_a_new_bonus_takes(tmp_path):
    (tmp_path / "mine.toml").write_text('bonus = "noveld"\nreward = { alpha = 0.3, beta = 0.2 }')
    run = tiny_run(Corridor, tmp_path / "run", config=tmp_path / "mine.toml", bonus="rnd", steps=64)
    assert RunFolder(run.path).read_config()["reward"]["beta"] == 0.2


def test_the_maze_named_on_the_command_line_wins(tmp_path):
    (maze := tmp_path / "m.txt").write_text("#####\n#S.G#\n#####\n")
    tiny_run(str(maze), tmp_path / "old", agent="q")
    maze.write_text(edited := "######\n#S..G#\n######\n")
    for name, named in (("edited", [maze]), ("stored", [])):
        assert call("train", *named, "--config", tmp_path / "old/config.toml", "--out", tmp_path / name) == 0
        (text,) = RunFolder(tmp_path / name).read_config()["task"]["options"]["saved"].values()
        assert (text.split() == edited.split()) == bool(named)


def test_training_leaves_the_process_as_it_was(tmp_path):
    subnormals = []

    class Precise(Corridor):
        def step(self, action):
            subnormals.append(sys.float_info.min / 2)
            return super().step(action)

    metadata, threads = dict(gym.Env.metadata), torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    try:
        torch.set_num_threads(2)
        with torch.no_grad():
            tiny_run(Precise, tmp_path / "a")
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float64, 2)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
    assert min(subnormals) > 0
    assert gym.Env.metadata == metadata
    with flushing_denormals():
        flushing = sys.float_info.min / 2 == 0
        tiny_run(Corridor, tmp_path / "b", steps=64)
        assert (sys.float_info.min / 2 == 0) == flushing


@pytest.mark.parametrize(
    ("path", "quoted"), [(r"C:\runs\a-1", r"C:\runs\a-1"), (r"my runs\a&b", r'"my runs\a&b"')]
)
def test_commands_are_quoted_for_windows(monkeypatch, path, quoted):
    monkeypatch.setattr(errors, "os", SimpleNamespace(name="nt", fspath=os.fspath))
    assert errors.shell_quote(path) == quoted
