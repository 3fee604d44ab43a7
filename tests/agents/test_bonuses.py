"""Every agent, with every reward and on every space."""

from functools import partial

import numpy as np
import pytest
from runs import tiny_run, weights
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, Corridor, Noise

from offtrail import InputError
from offtrail.experiments.folder import RunFolder
from offtrail.rewards import METHODS

AGENTS = ["ppo", "a2c", "dqn", "sac"]


def corridor(agent, **options):
    return partial(Corridor, length=3, continuous=agent == "sac", **options)


@pytest.mark.parametrize("bonus", ["rnd", "e3b"])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_bonus_changes_the_policy_and_beta_0_is_no_bonus(tmp_path, agent, bonus):
    tiny_run(corridor(agent), tmp_path / "none", agent=agent, bonus="none")
    for beta in (0, 0.5):
        tiny_run(corridor(agent), tmp_path / str(beta), agent=agent, bonus=bonus, reward={"beta": beta})
    np.testing.assert_array_equal(weights(tmp_path / "0"), weights(tmp_path / "none"))
    assert not np.array_equal(weights(tmp_path / "0.5"), weights(tmp_path / "none"))


@pytest.mark.parametrize("bonus", [*METHODS, "e3b+0.5*rnd", "e3b*rnd"])
@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_runs_with_every_reward(tmp_path, agent, bonus):
    tiny_run(corridor(agent), tmp_path, agent=agent, bonus=bonus, steps=128)
    row = RunFolder(tmp_path).read_metrics()[-1]
    assert row["bonus/total"] != 0
    assert {f"bonus/{name}" for name in bonus.replace("0.5*", "").replace("*", "+").split("+")} <= row.keys()


@pytest.mark.parametrize("agent", AGENTS)
def test_without_task_weight_the_tasks_rewards_are_logged_but_change_nothing(tmp_path, agent):
    runs = [
        tiny_run(corridor(agent, prize=prize), tmp_path / str(prize), agent=agent, task={"reward_weight": 0})
        for prize in (1, -7)
    ]
    np.testing.assert_array_equal(weights(runs[0].path), weights(runs[1].path))
    assert runs[1].mean_return == pytest.approx(-7 * runs[0].mean_return)
    assert runs[0].mean_return > 0


@pytest.mark.parametrize("observations", OBSERVATION_SPACES)
@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_every_observation_space_trains(tmp_path, agent, observations):
    actions = ACTION_SPACES["box" if agent == "sac" else "discrete"]
    run = tiny_run(
        lambda: Noise(OBSERVATION_SPACES[observations](), actions()), tmp_path, agent=agent, steps=128
    )
    assert run.mean_return == 1


@pytest.mark.parametrize("actions", ACTION_SPACES)
@pytest.mark.parametrize("agent", AGENTS)
def test_every_action_space_trains_or_is_refused_with_an_agent_that_can(tmp_path, agent, actions):
    def run():
        recurrent = {"memory": "lstm", "previous_action": True}
        env = partial(Noise, OBSERVATION_SPACES["float64"](), ACTION_SPACES[actions]())
        return tiny_run(env, tmp_path / "run", agent=agent, bonus="icm", steps=128, ppo=recurrent)

    if agent == ("dqn" if actions in ("box", "scalar") else "sac"):
        with pytest.raises(InputError, match=f"{agent} needs .* Use .*ppo"):
            run()
        assert not (tmp_path / "run").exists()
    else:
        assert run().mean_return == 1
