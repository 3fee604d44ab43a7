"""PotER and self-imitation in the loops and in whole runs."""

import sys

import numpy as np
import pytest
from runs import TINY, tiny_run, weights

import offtrail
from offtrail import InputError
from offtrail.core.tables import merge
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.sub_goals import SubGoals

QUICK = {"poter": True, "curriculum": {"episodes": 4, "window": 3, "patience": 4}}
SMALL = {"sil": True, "imitation": {"capacity": 150, "updates": 1, "batch_size": 16}}


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(SubGoals, "files", lambda self: {})


def make_loop(env="Maze-A-v0", **settings):
    config = resolve(merge(TINY, {"env": env, "poter": True}, settings))
    task = build_task(config)
    return build_loop(config, task, task.make(config.task.num_envs, 0), 0)


def test_forced_actions_are_left_out_and_nothing_after_them_reaches_earlier_steps():
    loop = make_loop(agent="a2c", task={"num_envs": 1}, a2c={"rollout": 3, "reward_scale": 1.0, "gamma": 0.5})
    guide, rollouts = loop.collector.envs, []
    guide.curriculum.freeze(guide.cells.keys(np.array([[1]], np.int32).view(np.uint8), {}))
    guide.curriculum.state.status["phase"] = 0  # exploring, beyond the tile to the right of the start
    loop.agent.network.distribution.sample = lambda logits, rng: np.full((1, 1), 3)
    loop.agent.update = lambda rollout, num_envs: rollouts.append(rollout) or {}
    loop.advance()
    assert rollouts[0].loss_mask.tolist() == [1, 0, 0]
    assert rollouts[0].returns[0].item() == pytest.approx(1 + 0.5 * rollouts[0].values[1].item())


def test_replay_pays_for_the_present_goals_and_not_for_past_ones():
    loop = make_loop(agent="dqn", dqn={"gamma": 0.5, "n_step": 2, "learning_starts": 1000})
    loop.advance()
    indices = np.arange(len(loop.buffer))
    chain, exists = loop.buffer.follow(indices, 2)
    first, second = (loop.buffer.next_observations(chain)[..., 0] == 1) & exists
    assert first.any()
    assert (second & ~first).any()
    for goals in (loop.collector.envs.cells.keys(np.array([[1]], np.int32).view(np.uint8), {}), []):
        loop.collector.envs.curriculum.freeze(goals)
        batch = loop.replay(indices, np.ones(len(indices), np.float32))
        assert batch.rewards.tolist() == (len(goals) * np.where(first, 1, 0.5 * second)).tolist()
        assert batch.next_observations[:, 4].tolist() == (len(goals) * (first | second)).tolist()


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"agent": "q", "task": {"num_envs": 1}}, 1000),
        ({"agent": "q", "bonus": "count"}, 500),
        ({"agent": "dqn", "dqn": {"prioritised": True, "priority_beta": 1.0, "train_every": 8}}, 384),
        ({"agent": "a2c", "bonus": "count"} | SMALL, 512),
        (
            merge(
                SMALL, {"ppo": {"memory": "lstm", "previous_action": True}, "imitation": {"method": "rapid"}}
            ),
            384,
        ),
    ],
)
def test_a_resumed_run_ends_like_one_left_alone(tmp_path, settings, steps):
    settings = merge(QUICK, settings)
    whole = tiny_run("Maze-A-v0", tmp_path / "whole", steps=2 * steps, **settings)
    half = tiny_run("Maze-A-v0", tmp_path / "halves", steps=steps, **settings)
    assert RunFolder(half).read_metrics()[-1]["poter/rounds"]
    assert offtrail.resume(half, 2 * steps, progress=False).poter == whole.poter
    np.testing.assert_array_equal(weights(half.path), weights(whole.path))


@pytest.mark.usefixtures("no_pictures")
def test_the_goals_survive_where_the_envs_cannot_be_saved(tmp_path):
    def goals():
        return read_checkpoint(tmp_path / "checkpoint.pt")["loop"]["collector"]["envs"]["goals"].tolist()

    tiny_run(
        "FrozenLake-v1", tmp_path, agent="a2c", poter=True, curriculum={"episodes": 4}, steps=64, **SMALL
    )
    before = goals()
    offtrail.resume(tmp_path, 96, progress=False)
    assert goals() == before != []


def test_a_maze_file_trains_draws_and_is_needed_no_more(tmp_path):
    (maze := tmp_path / "my maze.txt").write_text("S..X\n.X..\n...G\n")
    run = offtrail.train(
        maze, agent="q", poter=True, until_success=0.95, out=tmp_path / "run", progress=False
    )
    maze.unlink()
    assert offtrail.evaluate(run, 5)["mean_return"] == 1
    assert (run.path / "poter.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("no_pictures")
def test_a2c_learns_a_maze_through_goals_that_never_show_in_its_return(tmp_path):
    network = {"features": 32, "hidden": 32}
    settings = {"agent": "a2c", "poter": True, "a2c": network, "log": {"tensorboard": False}, "steps": 60_000}
    run = offtrail.train("Maze-A-v0", out=tmp_path, until_success=0.9, progress=False, **settings)
    assert run.poter["goals"] >= 2
    assert 0.9 <= run.mean_return == run.success_rate

    policy, envs, wins = offtrail.load(tmp_path), offtrail.envs.make("Maze-A-v0"), []
    state, _ = envs.reset()
    while len(wins) < 10:
        state, reward, terminated, truncated, _ = envs.step([policy.act(state[0])])
        if terminated | truncated:
            wins.append(reward[0])
            assert policy._reached[0] > 0 or not reward[0]
            policy.reset()
    assert sum(wins) >= 7


def test_a_grid_run_records_its_privileged_cells_and_evaluates_on_minigrid(tmp_path):
    task = {"options": {"layout_seed": 0}}
    run = tiny_run(
        "MiniGrid-LavaCrossingS9N1-v0",
        tmp_path,
        task=task,
        steps=1344,
        poter=True,
        curriculum={"episodes": 4},
    )
    assert (run.poter["privileged"], run.poter["goals"] > 0) == ('info["cell"]', True)
    assert (tmp_path / "poter.png").exists()
    assert offtrail.evaluate(run, 1)["episodes"] == 1
    policy, view = offtrail.load(run), np.zeros((7, 7, 3), np.uint8)
    policy.act(view)
    with pytest.raises(InputError, match="Pass the env's info"):
        policy.act(view)


@pytest.mark.usefixtures("no_pictures")
def test_a_runs_own_cell_function_is_imported_only_on_trust(tmp_path, monkeypatch):
    (tmp_path / "own_cells.py").write_text("def row(observation, info):\n    return observation // 8\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = tiny_run("Maze-A-v0", tmp_path / "run", agent="q", poter=True, curriculum={"cell": "own_cells:row"})
    del sys.modules["own_cells"]
    for use in (offtrail.load, offtrail.evaluate, offtrail.resume):
        with pytest.raises(InputError, match="trust"):
            use(run)
    assert "own_cells" not in sys.modules
    assert offtrail.load(run, trust=True).act(0) in range(4)
