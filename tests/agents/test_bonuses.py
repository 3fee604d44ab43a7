"""Every agent, with every reward and on every space."""

from functools import partial

import numpy as np
import pytest
from runs import tiny_run, weights
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, Corridor, Noise

import offtrail
from offtrail import InputError, Spaces
from offtrail.core.actions import ActionCodec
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


def test_without_task_weight_success_steers_no_schedule(tmp_path):
    ppo = {"lr_schedule": "success", "entropy_floor": 0.9}
    for name, bar in (("always", -1.0), ("never", 99.0)):
        task = {"reward_weight": 0, "success_return": bar}
        tiny_run(corridor("ppo"), tmp_path / name, task=task, ppo=ppo)
    np.testing.assert_array_equal(weights(tmp_path / "always"), weights(tmp_path / "never"))


@pytest.mark.parametrize("observations", OBSERVATION_SPACES)
@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_in_every_observation_space_the_policy_learns_and_depends_on_what_it_sees(
    tmp_path, agent, observations
):
    space, actions = (
        OBSERVATION_SPACES[observations](),
        ACTION_SPACES["box" if agent == "sac" else "discrete"](),
    )
    run = tiny_run(partial(Noise, space, actions), tmp_path, agent=agent, steps=128)
    trained = offtrail.load(run).agent
    fresh = type(trained)(Spaces(space, actions), trained.settings, 0, trained.device)
    space.seed(0)
    rows = np.array([trained.observation_codec.pack(space.sample(), ()) for _ in range(8)])
    before, after = (outputs(each, rows) for each in (fresh, trained))
    assert not np.allclose(before, after)
    assert len(np.unique(after, axis=0)) == len(np.unique(rows, axis=0))


def outputs(agent, rows):
    """What the agent's network makes of packed observations."""
    if hasattr(agent, "forward"):
        return np.concatenate(agent.forward(rows, agent.first_states(len(rows))), 1)
    network = getattr(agent, "actor", None) or agent.network
    return network(agent.inputs(agent.tensor(rows))).detach().numpy()


class Target(Noise):
    """Each episode is one step, which costs the action's distance from a fixed one."""

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        codec = ActionCodec(self.action_space)
        best = self.action_space.high if codec.continuous else codec.unpack(np.ones(codec.width, int))
        distance = np.abs(action - best) if codec.continuous else action != best
        return self.observation_space.sample(), -float(np.mean(distance)), True, False, {}


@pytest.mark.parametrize("actions", ACTION_SPACES)
@pytest.mark.parametrize("agent", AGENTS)
def test_every_action_space_is_learned_or_refused_with_an_agent_that_can(tmp_path, agent, actions):
    def run():
        on_policy = {"memory": "lstm", "previous_action": True, "lr": 0.01, "optimiser": "adam"}
        settings = {"ppo": on_policy, "a2c": on_policy, "dqn": {"lr": 0.01}, "log": {"eval_episodes": 40}}
        settings["sac"] = {"policy_lr": 0.02, "q_lr": 0.02, "alpha": 0.01, "train_every": 1}
        env = partial(Target, OBSERVATION_SPACES["float64"](), ACTION_SPACES[actions]())
        return tiny_run(env, tmp_path / "run", agent=agent, bonus="icm", steps=1024, **settings)

    if agent == ("dqn" if actions in ("box", "scalar") else "sac"):
        with pytest.raises(InputError, match=f"{agent} needs .* Use .*ppo"):
            run()
        assert not (tmp_path / "run").exists()
    else:
        assert run().mean_return > -0.25  # random actions return -0.5 or less
