"""Learning from one rollout while the next is collected."""

import threading

import numpy as np
import pytest
import torch
from runs import TINY, tiny_run, weights
from search_envs import Copyable
from toy_envs import Corridor, Counting

import offtrail
from offtrail import InputError, RunError
from offtrail.agents.on_policy import Samples
from offtrail.core.tables import merge
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

GRID = "MiniGrid-Dynamic-Obstacles-5x5-v0"


def overlapping_loop(**settings):
    config = resolve(merge(TINY, {"env": GRID, "bonus": "none", "overlap": True}, settings))
    task = build_task(config)
    return build_loop(config, task, task.make(4, 0), 0)


def test_it_is_off_unless_asked_for():
    assert not resolve({"env": "CartPole-v1", "threads": 2}).run.overlap


def test_steps_of_an_older_policy_are_weighed_by_their_importance_up_to_two():
    agent, count = overlapping_loop().agent, 1500  # more than it evaluates at once
    rows = np.repeat(overlapping_loop().collector.maker.observations[:1], count, 0)
    states, actions = agent.first_states(count), np.arange(count)[:, None] % 3
    present = torch.tensor(agent.forward(rows, states)[0]).log_softmax(1)[np.arange(count), actions[:, 0]]
    ratios, mask = torch.linspace(0.1, 4, count), (torch.arange(count) % 5 > 0).float()
    fields = dict.fromkeys(Samples._fields, mask) | {"masks": None, "log_probs": present - ratios.log()}
    fields |= {"observations": rows, "hidden_states": states, "actions": actions}
    corrected = agent.correct_lag(Samples(**{name: agent.tensor(each) for name, each in fields.items()}))
    torch.testing.assert_close(corrected.log_probs, present)
    torch.testing.assert_close(corrected.loss_mask, mask * ratios.clamp(max=2))


def test_it_is_refused_where_learning_cannot_lag():
    with pytest.raises(InputError, match="overlap works with"):
        resolve({"env": "Maze-A-v0", "agent": "q", "overlap": True})


def test_envs_step_during_the_update_with_the_weights_from_before_it():
    loop = overlapping_loop()
    meeting, update, step, seen = threading.Barrier(2, timeout=60), loop.agent.update, loop.collector.step, []
    loop.advance()
    before = loop.agent.network.heads.weight.detach().clone()

    def updating(*arguments):
        losses = update(*arguments)
        meeting.wait()
        return losses

    def stepping(actions):
        if not seen:
            meeting.wait()  # the update is done, and would have timed out had it not run beside this step
        seen.append(loop.actor.network.heads.weight.equal(before))
        return step(actions)

    loop.agent.update, loop.collector.step = updating, stepping
    loop.advance()
    assert seen == [True] * 16
    assert not loop.agent.network.heads.weight.equal(before)


def test_a_failure_of_the_update_reaches_the_caller():
    loop = overlapping_loop()
    loop.agent.update = lambda *_: {"loss/value": np.nan}
    loop.advance()
    with pytest.raises(RunError, match="loss/value became nan"):
        loop.advance()


@pytest.mark.parametrize(
    "settings",
    [{"bonus": "noveld"}, {"agent": "a2c", "sil": True}, {"agent": "dqn", "bonus": "count+rnd"}],
    ids=str,
)
def test_a_resumed_run_ends_like_one_left_alone(tmp_path, settings):
    tiny_run(GRID, tmp_path / "long", steps=640, overlap=True, **settings)
    tiny_run(GRID, tmp_path / "short", steps=384, overlap=True, **settings)
    offtrail.resume(tmp_path / "short", 640, progress=False)
    np.testing.assert_array_equal(weights(tmp_path / "long"), weights(tmp_path / "short"))


def test_worker_processes_change_nothing_but_the_speed(tmp_path):
    tiny_run(Copyable, tmp_path / "here", steps=512, bonus="rnd", overlap=True)
    tiny_run(Copyable, tmp_path / "apart", steps=512, bonus="rnd", overlap=True, threads=2)
    np.testing.assert_array_equal(weights(tmp_path / "here"), weights(tmp_path / "apart"))


def test_the_first_reward_and_the_coverage_do_not_lag(tmp_path):
    runs = [
        tiny_run(Counting, tmp_path / str(on), steps=64, bonus="none", overlap=on) for on in (False, True)
    ]
    assert [run.steps_to_first_reward for run in runs] == [1, 1]
    assert runs[0].coverage == runs[1].coverage > 1


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_agent_learns(tmp_path, agent):
    settings = {"agent": agent, "bonus": "none", "steps": 20_000, "until_success": 0.95, "overlap": True}
    assert offtrail.train(Corridor, out=tmp_path, progress=False, **settings).stopped_by == "target"
