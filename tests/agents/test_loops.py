"""What the loops hand to their agents."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import Counting, Noise, picture

from offtrail.agents.dqn import DQN
from offtrail.agents.ppo import PPO
from offtrail.agents.sac import squashed_sample
from offtrail.agents.settings import DQNSettings, PPOSettings
from offtrail.envs import Collector
from offtrail.loops.off_policy import OffPolicyLoop
from offtrail.loops.on_policy import OnPolicyLoop
from offtrail.rewards import RND, BaseReward

CPU = torch.device("cpu")
PLAIN = {"beta": 1.0, "rwd_norm_type": "none"}


class PaysAt(BaseReward):
    """Pays `amount` for acting in the state [episode, step]."""

    state, amount = (0, 2), 1.0

    def bonus(self, batch):
        states = self.reader.observations.unpack(batch.observations.rows)
        return self.amount * (states == self.state).all(1)


def collector(*lengths, mode=AutoresetMode.SAME_STEP):
    return Collector(SyncVectorEnv([partial(Counting, n) for n in lengths], autoreset_mode=mode), seed=0)


def first_rollout(envs, pays_at=None, **settings):
    settings = {"rollout": 12, "reward_scale": 1.0, "obs_norm": "none", "gamma": 0.5} | settings
    agent = PPO(envs.spaces, PPOSettings(**settings), 0, CPU)
    bonus = PaysAt(envs.spaces, **PLAIN)
    bonus.state = pays_at or (-1, -1)
    rollouts = []
    agent.update = lambda rollout, num_envs: rollouts.append(rollout) or {}
    OnPolicyLoop(envs, agent, bonus, budget=100).advance()
    return rollouts[0], agent


def test_a_bonus_at_step_2_raises_the_advantages_up_to_it_and_no_others():
    plain, paid = (first_rollout(collector(5), at, gae_lambda=1)[0].advantages for at in (None, (0, 2)))
    np.testing.assert_allclose(paid - plain, [0.25, 0.5, 1] + [0] * 9, atol=1e-6)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize("episodic", [True, False])
def test_a_bonus_after_a_reset_reaches_the_episode_before_only_if_returns_are_not_episodic(episodic, mode):
    settings = {"value_heads": 2, "bonus_episodic": episodic, "bonus_gamma": 0.25, "gae_lambda": 1}
    plain, paid = (first_rollout(collector(3, mode=mode), at, **settings)[0] for at in (None, (1, 0)))
    gained = (paid.returns - plain.returns)[paid.loss_mask > 0][:5]
    np.testing.assert_allclose(gained[:, 0], 0)
    earlier = [0, 0, 0] if episodic else [1 / 64, 1 / 16, 1 / 4]
    np.testing.assert_allclose(gained[:, 1], [*earlier, 1, 0], atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_time_limit_is_bootstrapped_from_the_true_last_state_and_an_ending_is_not(mode):
    rollout, agent = first_rollout(collector(3, mode=mode), gae_lambda=0)
    returns = rollout.returns[rollout.loss_mask > 0, 0]
    rows = agent.observation_codec.pack(np.array([[1, 3], [0, 1]]), (2,))
    last, second = agent.forward(rows, agent.first_states(2))[1][:, 0]
    np.testing.assert_allclose(returns[[0, 2, 5]], [1 + 0.5 * second, 3, 3 + 0.5 * last], rtol=1e-5)


@pytest.mark.parametrize("memory", ["none", "gru", "lstm"])
def test_training_sees_the_policy_that_acted_and_no_filler_step_moves_it(memory):
    envs = collector(3, 5, mode=AutoresetMode.NEXT_STEP)
    rollout, _ = first_rollout(envs, memory=memory, previous_action=True)
    filler = rollout.loss_mask == 0
    assert filler.sum() == 5
    results = []
    for junk in (0, 99):
        agent = first_rollout(collector(3), memory=memory, previous_action=True)[1]
        batch = rollout.take(torch.tensor(agent._sequences(rollout, 2).ravel()))
        log_probs, _, values = agent._evaluate(batch)
        torch.testing.assert_close((log_probs, values), (batch.log_probs, batch.values))
        spoiled = rollout._replace(
            advantages=rollout.advantages + junk * filler, returns=rollout.returns + junk * filler[:, None]
        )
        PPO.update(agent, spoiled, 2)
        results.append(list(agent.network.parameters()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("value_clip", [None, 0.05])
def test_the_ppo_losses_equal_a_plain_loop(value_clip):
    settings = {"epochs": 1, "advantage_norm": "none", "value_clip": value_clip}
    rollout, agent = first_rollout(collector(3, 5), **settings)
    shifts = torch.linspace(-0.5, 0.5, 24)
    signs = torch.tensor([1, -1]).repeat(12)
    old = rollout._replace(
        log_probs=rollout.log_probs - shifts, values=rollout.values - shifts[:, None], advantages=signs * 2.0
    )
    policy, value = [], []
    for shift, advantage, now, target in zip(
        shifts, old.advantages, rollout.values, old.returns, strict=True
    ):
        ratio = np.exp(shift.item())
        policy.append(-min(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage))
        held = now - shift + shift.clamp(-value_clip, value_clip) if value_clip else now
        value.append(max((now - target) ** 2, (held - target) ** 2).item())
    losses = PPO.update(agent, old, 2)
    assert losses["loss/policy"] == pytest.approx(np.mean(policy), abs=1e-5)
    assert losses["loss/value"] == pytest.approx(np.mean(value), rel=1e-5)


def test_the_linear_schedule_falls_to_0_over_the_budget():
    envs = collector(3)
    agent = PPO(envs.spaces, PPOSettings(rollout=4, lr=0.8, lr_schedule="linear"), 0, CPU)
    agent.update = lambda *_: {}
    loop = OnPolicyLoop(envs, agent, None, budget=16)
    assert [loop.advance() or agent.optimiser.lr for _ in range(4)] == pytest.approx([0.8, 0.6, 0.4, 0.2])


@pytest.mark.parametrize(("solved", "lr", "loosened"), [(0, 1, True), (0.5, 0.825, False), (1, 0.3, False)])
def test_the_success_schedule_lowers_the_rate_and_lifts_the_entropy_floor(solved, lr, loosened):
    settings = PPOSettings(lr=1.0, lr_schedule="success", entropy_floor=0.5)
    agent = PPO(collector(3).spaces, settings, 0, CPU)
    agent.update_schedule(spent=0.9, solved=solved)
    agent._finish_update([torch.tensor([0, 0, 0.3 * np.log(agent.action_codec.sizes[0])])])
    assert agent.optimiser.lr == pytest.approx(lr)
    assert (agent._entropy_boost > 1) == loosened


def filled_replay(envs, episodic, **settings):
    agent = DQN(envs.spaces, DQNSettings(gamma=0.5, learning_starts=10**6, **settings), 0, CPU)
    bonus = PaysAt(envs.spaces, **PLAIN)
    bonus.episodic = episodic
    loop = OffPolicyLoop(envs, agent, bonus, budget=100)
    loop.advance()
    return loop


def test_replay_holds_no_filler_step():
    loop = filled_replay(collector(3, 5, mode=AutoresetMode.NEXT_STEP), episodic=False)
    indices, unpack = np.arange(len(loop.buffer)), loop.agent.observation_codec.unpack
    assert len(indices) == loop.collector.steps == 24 + 27
    moved = unpack(loop.buffer.next_observations(indices)) - unpack(loop.buffer.observations(indices))
    assert (moved == [0, 1]).all()


@pytest.mark.parametrize("episodic", [True, False])
def test_n_step_returns_refresh_a_lifelong_bonus_and_keep_an_episodic_one(episodic):
    loop = filled_replay(collector(3), episodic, n_step=2)
    loop.bonus.amount = 8.0
    batch, bonus = loop.replay(np.arange(6), np.ones(6, np.float32)), 1 if episodic else 8
    assert loop.buffer.columns["rewards"][:3].tolist() == [1, 2, 3]
    assert batch.rewards.tolist() == [2, 2 + (3 + bonus) / 2, 3 + bonus, 2, 3.5, 3]
    assert batch.discounts.tolist() == [0.25, 0, 0, 0.25, 0.25, 0.5]
    reached = loop.agent.observation_codec.unpack(batch.next_observations.numpy())
    assert reached.tolist() == [[0, 2], [0, 3], [0, 3], [1, 2], [1, 3], [1, 3]]


@pytest.mark.parametrize("double", [True, False])
def test_the_dqn_errors_equal_a_plain_loop(double):
    loop = filled_replay(collector(5), episodic=True, double=double)
    agent, batch = loop.agent, loop.replay(np.arange(40), np.ones(40, np.float32))
    for parameter in agent.target[1][-1].parameters():
        parameter.copy_(parameter.flip(0))
    expected = []
    for state, action, reward, discount, successor in zip(*batch[:5], strict=True):
        online, target = (net(agent.inputs(successor[None]))[0] for net in (agent.network, agent.target))
        future = target[online.argmax()] if double else target.max()
        expected.append(agent.network(agent.inputs(state[None]))[0, action] - reward - discount * future)
    torch.testing.assert_close(agent.update(batch)[1], torch.cat(expected).detach())


def test_the_squashed_gaussian_equals_that_of_pytorch():
    torch.manual_seed(0)
    outputs, noise = 0.5 * torch.randn(9, 4, dtype=torch.float64), torch.randn(9, 2, dtype=torch.float64)
    actions, log_probs = squashed_sample(outputs, noise)
    normal = torch.distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(1))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_scoring_on_the_device_gives_the_same_bonus_and_sends_each_picture_once(mode):
    def collect(on_device):
        env = partial(Noise, picture(1, 36, 36), Discrete(2))
        envs = Collector(SyncVectorEnv([env] * 2, autoreset_mode=mode), seed=0)
        agent = PPO(envs.spaces, PPOSettings(rollout=40, features=8), 0, CPU)
        loop = OnPolicyLoop(envs, agent, RND(envs.spaces, seed=0, latent_dim=8, **PLAIN), budget=100)
        loop.scores_on_device, sent, send = on_device, [], agent.tensor
        agent.tensor = lambda array: sent.append(array) or send(array)
        loop.advance()
        pictures = [array for array in sent if isinstance(array, np.ndarray) and array.dtype == np.uint8]
        return (
            loop.take_metrics()["bonus/total"],
            sum(array.size for array in pictures) / 36**2,
            envs.episodes,
        )

    (expected, _, _), (found, pictures, episodes) = collect(False), collect(True)
    assert found == pytest.approx(expected, rel=1e-4)
    assert pictures <= 2 * (40 + 2) + 2 * episodes  # an episode's last picture serves the value and the bonus


def test_the_correction_for_priorities_rises_to_1_over_the_budget():
    envs = collector(3)
    settings = DQNSettings(
        prioritised=True, priority_beta=0.4, learning_starts=0, batch_size=4, train_every=64
    )
    loop, betas = OffPolicyLoop(envs, DQN(envs.spaces, settings, 0, CPU), None, budget=192), []
    sample = loop._priorities.sample
    loop._priorities.sample = lambda count, beta, rng: betas.append(beta) or sample(count, beta, rng)
    for _ in range(3):
        loop.advance()
    assert betas == pytest.approx([0.6, 0.8, 1])
