"""DQN and SAC: their gradients, how they explore and repeat actions, and the policy that a run ends with."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from runs import tiny_run
from torch import nn
from toy_envs import Corridor, Counting, Noise

import offtrail
from offtrail.agents.behaviour import Behaviour
from offtrail.agents.dqn import DQN
from offtrail.agents.off_policy import Replayed
from offtrail.agents.sac import SAC, squashed_sample
from offtrail.agents.settings import DQNSettings, SACSettings
from offtrail.core.actions import ActionCodec
from offtrail.core.spaces import Spaces
from offtrail.envs import Collector
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.config.sources import read_settings
from offtrail.experiments.evaluation.best import _clearly_better
from offtrail.experiments.folder import RunFolder
from offtrail.loops.off_policy import OffPolicyLoop

CPU = torch.device("cpu")
OBSERVED = {"vector": spaces.Box(-1, 1, (3,)), "encoded": spaces.MultiDiscrete([3, 4])}


def shaken(kind, settings, observed, actions):
    """An agent with weights far from their start, a batch for it, and a record of its gradients."""
    torch.manual_seed(0)
    agent, grads = kind(Spaces(observed, actions), settings, 0, CPU), {}
    for module in (each for each in vars(agent).values() if isinstance(each, nn.Module)):
        for parameter in module.parameters():
            parameter.data.add_(0.3 * torch.randn_like(parameter))
    for optimiser in (each for name, each in vars(agent).items() if name.endswith("optimiser")):
        optimiser.step = lambda own=optimiser._parameters: grads.update({p: p.grad.clone() for p in own})
    observed.seed(0)
    before, after = (
        torch.tensor(np.stack([agent.observation_codec.pack(observed.sample(), ()) for _ in range(9)]))
        for _ in range(2)
    )
    taken = torch.tensor(agent.action_codec.sample(9, agent.rng))
    return agent, Replayed(before, taken, 3 * torch.randn(9), torch.rand(9), after, torch.rand(9)), grads


def assert_gradients(loss, module, grads):
    for parameter, expected in zip(
        module.parameters(), torch.autograd.grad(loss, list(module.parameters())), strict=True
    ):
        torch.testing.assert_close(grads[parameter], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("observed", OBSERVED)
@pytest.mark.parametrize("modern", [False, True])
def test_the_gradient_of_dqn_is_that_of_its_loss(observed, modern):
    settings = DQNSettings(
        hidden=8, features=8, dueling=modern, layer_norm=modern, huber=not modern, gap=modern / 2
    )
    agent, batch, grads = shaken(DQN, settings, OBSERVED[observed], spaces.Discrete(4))
    agent.update(batch)

    def q(network, rows):
        outputs = network(agent.inputs(rows))
        return outputs[:, 4:] + outputs[:, :4] - outputs[:, :4].mean(1, keepdim=True) if modern else outputs

    best = q(agent.network, batch.next_observations).argmax(1)
    targets = batch.rewards + batch.discounts * q(agent.target, batch.next_observations)[range(9), best]
    values = q(agent.network, batch.observations)[range(9), batch.actions[:, 0]]
    targets -= settings.gap * (q(agent.network, batch.observations).amax(1) - values).detach()
    losses = (values - targets) ** 2 / 2 if modern else nn.SmoothL1Loss(reduction="none")(values, targets)
    assert_gradients((batch.weights * losses).mean(), agent.network, grads)


@pytest.mark.parametrize("observed", OBSERVED)
@pytest.mark.parametrize("modern", [False, True])
def test_the_gradients_of_sac_are_those_of_its_losses(observed, modern):
    changes = {"critics": 1, "soft_values": False, "layer_norm": True} if modern else {}
    settings = SACSettings(hidden=8, features=8, policy_every=1, target_every=2, **changes)
    agent, batch, grads = shaken(SAC, settings, OBSERVED[observed], spaces.Box(0, 4, (2,)))
    rng = copy.deepcopy(agent.rng)
    agent.update(batch)

    def sample(rows):
        noise = torch.tensor(rng.standard_normal((9, 2), np.float32))
        return squashed_sample(agent.actor(agent.inputs(rows)), noise)

    def q(critics, rows, actions):
        x = torch.cat([critics.features(agent.inputs(rows)), actions], 1)
        return torch.stack([head(x)[:, 0] for head in critics.heads])

    alpha = agent.log_alpha[0].exp().item()
    actions, log_probs = sample(batch.next_observations)
    future = q(agent.targets, batch.next_observations, actions).amin(0) - (not modern) * alpha * log_probs
    targets = (batch.rewards + batch.discounts * future).detach()
    errors = q(agent.critics, batch.observations, batch.actions / 2 - 1) - targets
    assert_gradients((batch.weights * errors**2 / 2).mean(1).sum(), agent.critics, grads)
    actions, log_probs = sample(batch.observations)
    loss = (alpha * log_probs - q(agent.critics, batch.observations, actions).amin(0)).mean()
    assert_gradients(loss, agent.actor, grads)
    assert_gradients(agent.log_alpha[0] * (2 - log_probs.detach().mean()), agent.log_alpha, grads)


def test_the_target_follows_and_the_learning_rate_falls():
    settings = DQNSettings(hidden=8, batch_size=3, target_every=3, tau=0.25, anneal=6)
    agent, batch, _ = shaken(DQN, settings, OBSERVED["vector"], spaces.Discrete(4))
    target, online = (
        nn.utils.parameters_to_vector(net.parameters()) for net in (agent.target, agent.network)
    )
    rates = []
    for moves in range(1, 5):
        agent.update(batch)  # three steps, which leave the weights alone
        rates.append(agent.optimiser.lr)
        expected = online + 0.75**moves * (target - online)
        torch.testing.assert_close(nn.utils.parameters_to_vector(agent.target.parameters()), expected)
    assert rates == pytest.approx([1e-3, 1e-3 * 0.2**0.5, 2e-4, 2e-4])


def test_random_actions_are_held_for_zipf_turns_at_each_envs_own_rate():
    settings = DQNSettings(
        epsilon=0.4, epsilon_spread=4, epsilon_steps=1, hold=3, repeat=2, learning_starts=0
    )
    behaviour, rng = Behaviour(settings, ActionCodec(spaces.Box(1, 2, (1,))), 3), np.random.default_rng(0)
    counter = iter(range(-1, -(10**6), -1))
    acted = np.array(
        [behaviour.act(lambda: np.full((3, 1), next(counter)), 1, None, rng) for _ in range(20_000)]
    )
    for actions, rate in zip(acted[:, :, 0].T, (0.4, 0.2, 0.1), strict=True):
        (changes,) = np.nonzero(np.diff(actions))
        lengths, random = np.diff(changes), actions[changes[1:]] > 0
        assert random.mean() == pytest.approx(rate, abs=0.02)
        assert (lengths[~random] == 2).all()
        shares = np.bincount(lengths[random], minlength=7) / random.sum()
        np.testing.assert_allclose(shares, np.array([0, 0, 36, 0, 9, 0, 4]) / 49, atol=0.05)


def collected(**settings):
    envs = Collector(Counting(7), seed=0)
    settings = {"gamma": 0.25, "learning_starts": 10**6, "repeat": 2, "n_step": 2} | settings
    loop = OffPolicyLoop(envs, DQN(envs.spaces, DQNSettings(**settings), 0, CPU), None, budget=100)
    loop.advance()
    return loop


def test_a_repeated_action_is_replayed_as_one_turn():
    loop = collected()
    assert loop.buffer.columns["turn"][:9].tolist() == [0, 0, 2, 2, 4, 4, 6, 7, 7]
    batch = loop.replay(np.array([0, 4, 11]), np.ones(3, np.float32))
    assert (2 * batch.rewards).tolist() == [1 + 2 / 2 + 3 / 4 + 4 / 8, 5 + 6 / 2 + 7 / 4, 5 + 6 / 2 + 7 / 4]
    assert batch.discounts.tolist() == [1 / 16, 0, 1 / 8]


def test_n_step_returns_stop_before_a_held_random_action():
    loop = collected(hold=2, n_step=3, reward_scale="auto")  # every action is random before learning starts
    batch = loop.replay(np.array([0]), np.ones(1, np.float32))
    assert (2 * 7 * batch.rewards.item(), batch.discounts.item()) == pytest.approx((1 + 2 / 2, 1 / 4))


def test_a_loaded_policy_repeats_its_actions_until_it_is_reset(tmp_path):
    env = Noise(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, ()))
    tiny_run(lambda: copy.deepcopy(env), tmp_path, agent="sac", sac={"repeat": 3})
    policy, observations = offtrail.load(tmp_path), np.random.default_rng(0).uniform(-1, 1, (7, 2))
    held = [policy.act(observation) for observation in observations]
    fresh = [policy.reset() or policy.act(observation) for observation in observations]
    assert held == [fresh[i - i % 3] for i in range(7)]
    assert len(set(fresh)) == 7


@pytest.mark.parametrize(("dt", "repeat"), [(None, 1), (0.05, 1), (0.01, 2)])
def test_sac_repeats_its_actions_only_where_the_envs_time_step_is_short(tmp_path, dt, repeat):
    tiny_run(
        partial(type("Timed", (Corridor,), {"dt": dt}), continuous=True), tmp_path, agent="sac", steps=64
    )
    assert RunFolder(tmp_path).read_config()["sac"]["repeat"] == repeat


@pytest.mark.parametrize("agent", ["dqn", "sac"])
@pytest.mark.parametrize("prize", [1e-6, 1e6])
def test_the_defaults_learn_from_rewards_of_any_scale(tmp_path, agent, prize):
    class Zigzag(Corridor):
        def step(self, action):
            return super().step((np.ravel(action)[0] > 0) != self.x % 2)

    env, log = partial(Zigzag, 6, agent == "sac", prize), {"every": 512, "tensorboard": False}
    run = offtrail.train(
        env, out=tmp_path, agent=agent, steps=10_000, until_success=0.95, log=log, progress=False
    )
    assert RunFolder(tmp_path).read_metrics()[0]["success_rate"] < 0.3
    assert run.stopped_by == "target"


class Turncoat(gym.Env):
    """It pays for action 1. From 300 steps after a seed on, which only training reaches, it pays for 0."""

    observation_space, action_space, steps = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self.steps *= seed is None
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(action == (self.steps < 300)), True, False, {}


@pytest.mark.parametrize("keep_best", [True, False])
@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_a_run_ends_with_its_best_policy(tmp_path, agent, keep_best):
    settings = {"agent": agent, "search": False, "log": {"eval_episodes": 50}, "steps": 3600}
    learner = {
        "dqn": {"lr": 0.01},
        "ppo": {"lr": 0.01, "rollout": 8, "epochs": 4, "clip": 0.5, "entropy": 0.2},
    }[agent]
    run = tiny_run(
        Turncoat, tmp_path, **settings, **{agent: learner | ({} if keep_best else {"keep_best": False})}
    )
    for mean in (run.mean_return, offtrail.evaluate(tmp_path, env=Turncoat)["mean_return"]):
        assert mean == pytest.approx(float(keep_best), abs=0.3 * (agent == "ppo"))  # PPO draws its actions
    offtrail.resume(tmp_path, env=Turncoat, progress=False)
    assert offtrail.load(tmp_path).act(np.zeros(1), deterministic=True) == keep_best
    if keep_best:
        assert run.policy_step < 1800
        assert run.trial_steps < run.steps / 3


def test_the_papers_preset_has_none_of_what_the_recipe_adds():
    pytest.importorskip("gymnasium_robotics")
    assert resolve({"env": "PointMaze_UMaze-v3", "preset": "rlexplore-antmaze"}).learner == SACSettings(
        obs_norm="none"
    )


def test_an_earlier_policy_needs_more_than_luck_to_win():
    steady, lucky = np.full((2, 40), 20.0), np.full((2, 40), 20.0)
    lucky[:, 0] = 21
    assert not _clearly_better(lucky, steady)
    assert not _clearly_better(steady, steady)
    assert _clearly_better(np.add(steady, [[0], [1]]), steady)  # between equal success rates
    assert not _clearly_better(np.add(steady, [[-1], [1]]), steady)


def test_only_a_runs_own_config_is_kept_from_the_recipe(tmp_path):
    tiny_run("CartPole-v1", tmp_path, agent="dqn", steps=64)
    for name, layer_norm in (("config.toml", False), ("mine.toml", True)):
        (tmp_path / name).write_text('env = "CartPole-v1"\nagent = "dqn"\n')
        assert resolve(read_settings(tmp_path / name, {})).learner.layer_norm == layer_norm
