"""MyWayHome on the real engine."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from offtrail import InputError
from offtrail.envs import Collector, find_task
from offtrail.envs.suites.vizdoom import ID, TIME_LIMIT, MyWayHomeEnv

pytest.importorskip("vizdoom")


def test_a_seed_decides_an_episode_which_is_cut_at_the_limit_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, actions = MyWayHomeEnv(), np.random.default_rng(0).integers(3, size=30)
    first, other, again = (
        np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])
        for seed in (0, 1, 0)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    np.testing.assert_allclose(
        first[-1], env.render().reshape(60, 2, 80, 2, 3).mean((1, 3)).transpose(2, 0, 1), atol=0.5
    )
    steps = [env.step(0) for _ in range(TIME_LIMIT - len(actions))]
    assert [step[2:4] for step in steps[-2:]] == [(False, False), (False, True)]
    assert not np.array_equal(steps[-2][0], steps[-1][0])
    env.close()
    assert not list(tmp_path.iterdir())


def test_reaching_the_armour_is_a_success(tmp_path, monkeypatch):
    task = find_task(ID)
    monkeypatch.chdir(tmp_path)
    envs = task.make(1, 0)
    game = envs.envs[0].game
    game.close()
    game.add_game_args("+sv_cheats 1")
    game.init()
    collector = Collector(envs, 0, task)
    game.send_game_command("warp 1040 -352")
    for _ in range(20):
        step = collector.step(np.array([[2]]))
        if collector.finished:
            break
    collector.envs.close()
    [episode] = collector.finished
    assert (episode["success"], episode["score"]) == (True, pytest.approx(1, abs=0.01))
    assert not task.died(step.rewards, step.terminateds, step.truncateds, collector.info).any()


def test_mistakes_are_named():
    with pytest.raises(InputError, match=ID):
        find_task("ViZDoom/MyWayHome")
    with pytest.raises(InputError, match="no options"):
        find_task(ID, {"skill": 1})


@pytest.mark.parametrize(("threads", "ending"), [(2, "envs.close()"), (1, "os.kill(os.getpid(), 9)")])
def test_no_engine_memory_or_folder_outlives_its_program(threads, ending, tmp_path):
    script = (
        f"import os; from offtrail.envs import make; envs = make({ID!r}, 2, threads={threads})\n"
        "print(*envs.each(lambda env, _: env.game.get_instance_id(), [0, 0]), flush=True); " + ending
    )
    env = os.environ | {"TMPDIR": str(tmp_path)}
    # The pipes stay open for as long as any process that has inherited them lives.
    names = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, timeout=60).stdout
    assert len(names.split()) == 2
    assert not [file for name in names.decode().split() for file in Path("/dev/shm").glob(f"*{name}")]
    assert not list(tmp_path.iterdir())
