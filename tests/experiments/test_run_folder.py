import json
import shutil
import threading
from functools import partial

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from commands import call, spawn
from runs import tiny_run, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Corridor, Counting

import offtrail
from offtrail.experiments.folder import RunFolder
from offtrail.rewards import RND

GRID = "MiniGrid-Empty-5x5-v0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_run(
        GRID, tmp_path_factory.mktemp("run"), steps=1024, log={"tensorboard": True, "eval_episodes": 9}
    )


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "copy")


def test_the_folder_holds_what_the_manual_says(original):
    summary = json.loads((original.path / "summary.json").read_text())
    assert (summary["format"], summary["status"], summary["steps"]) == (3, "finished", 1024)
    assert summary["steps_to_success"] is None
    assert summary["evaluation_episodes"] == 9
    assert summary["versions"]["torch"] == torch.__version__
    rows = RunFolder(original.path).read_metrics()
    assert [row["steps"] for row in rows] == list(range(64, 1025, 64))
    assert torch.load(original.path / "checkpoint.pt", weights_only=True)["format"] == 3
    events = EventAccumulator(str(original.path / "tensorboard")).Reload().Scalars("bonus/frontier")
    assert [event.value for event in events] == pytest.approx([row["bonus/frontier"] for row in rows])
    with np.load(original.path / "visits.npz") as maps:
        assert maps["visits"].sum() == maps["visits"][:, 1:4, 1:4].sum() == 1024


def test_its_config_repeats_the_run_and_another_seed_does_not(original, tmp_path):
    for seed in (0, 1):
        assert (
            call(
                "train",
                "--config",
                original.path / "config.toml",
                "--seed",
                seed,
                "--out",
                tmp_path / str(seed),
            )
            == 0
        )
    np.testing.assert_array_equal(weights(tmp_path / "0"), weights(original.path))
    assert not np.array_equal(weights(tmp_path / "1"), weights(original.path))


def test_returns_are_the_tasks_own(tmp_path):
    run = tiny_run(Counting, tmp_path, reward={"beta": 5}, task={"reward_weight": 9, "clip_rewards": True})
    assert {row["mean_return"] for row in RunFolder(run.path).read_metrics()} == {6}


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    def envs():
        return gym.vector.SyncVectorEnv([partial(Counting, 1), partial(Counting, 9)])

    run = tiny_run(envs, tmp_path, log={"eval_episodes": 10})
    assert run.mean_length == 5
    assert offtrail.evaluate(run, 4, env=envs)["mean_length"] == 5
    with pytest.raises(offtrail.InputError, match="env=make_env"):
        offtrail.evaluate(run)


def test_an_env_that_cannot_be_sent_to_workers_steps_in_this_process(tmp_path):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="step on one core"):
        assert tiny_run(lambda: lock and Counting(), tmp_path, bonus="none", threads=2).mean_return == 6


def test_a_reward_built_in_python_trains(tmp_path):
    bonus = RND(Corridor())
    tiny_run(Corridor, tmp_path, bonus=bonus)
    assert bonus.global_step == 256
    assert offtrail.resume(tmp_path, 512, env=Corridor, bonus=RND, progress=False).steps == 512


def test_a_loaded_policy_acts_in_minigrids_own_env_by_its_seed(original):
    def actions(policy):
        env = gym.make(GRID)
        observation, _ = env.reset(seed=0)
        policy.reset()
        for _ in range(30):
            yield (action := policy.act(observation))
            observation = env.step(action)[0]

    first, again, other = (list(actions(offtrail.load(original, seed=seed))) for seed in (0, 0, 1))
    assert first == again != other


class Exploit:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.mark.parametrize("verb", ["eval", "resume"])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "not written by offtrail"),
        (lambda path: torch.save({"format": 99}, path), "Upgrade"),
        (lambda path: torch.save({"format": 2}, path), "does not fit"),
        (lambda path: torch.save(Exploit(path.with_name("ran")), path), "not a checkpoint"),
    ],
)
def test_a_bad_checkpoint_is_named_and_left_alone(folder, capsys, verb, damage, words):
    damage(folder / "checkpoint.pt")
    before = {file: file.read_bytes() for file in folder.glob("[a-z]*.*")}
    assert call(verb, folder) == 2
    assert words in capsys.readouterr().err
    assert before == {file: file.read_bytes() for file in folder.glob("[a-z]*.*")}
    assert not (folder / "ran").exists()


def test_with_trust_the_users_module_is_found_in_the_current_folder(tmp_path):
    tiny_run("toy_envs:ToyCounting-v0", tmp_path / "run")
    process = spawn(
        "eval",
        tmp_path / "run",
        "--trust",
        "--json",
        find_test_envs=False,
        cwd=__file__.rpartition("experiments")[0],
    )
    assert json.loads(process.communicate(timeout=300)[0])["mean_return"] == 6
