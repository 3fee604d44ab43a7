from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Corridor

import offtrail
from offtrail import InputError, Spaces
from offtrail.agents.a2c import A2C
from offtrail.agents.settings import A2CSettings
from offtrail.core.observations import ObservationCodec
from offtrail.envs import Step
from offtrail.experiments.config.resolve import resolve
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategies.rapid import Rapid, rapid_score
from offtrail.loops.strategies.sil import SelfImitation, sil_loss
from offtrail.poter import Curriculum
from offtrail.poter.curriculum import Change
from offtrail.poter.wrapper import staged_space
from offtrail.replay.episodes import EpisodeStore
from offtrail.replay.rollout import Rollout

STATES = spaces.Discrete(10)


def make(method=SelfImitation, curriculum=None, **settings):
    both = Spaces(staged_space(STATES, 3) if curriculum else STATES, spaces.Discrete(3))
    network = A2CSettings(gamma=0.5, features=16, hidden=0, optimiser="adam", lr=0.01)
    agent = A2C(both, network, 0, torch.device("cpu"))
    imitation = method(ImitationSettings(**settings), curriculum)
    collector = SimpleNamespace(num_envs=1)
    imitation.attach(SimpleNamespace(agent=agent, collector=collector, env_codec=ObservationCodec(STATES)))
    return imitation


def show(imitation, states, rewards, action=0, since=-1, change=None):
    """One episode through `states`, whose cells are the states that follow."""
    count, guided = len(states), imitation.goals is not None
    rows = np.array([[[state, 0][: 1 + guided]] for state in states], np.int32).view(np.uint8)
    ends, valid = (np.arange(count) == count - 1)[:, None], np.ones((count, 1), bool)
    steps = Step(
        rows, np.full((count, 1, 1), action), np.array(rewards, float)[:, None], ~valid, ends, rows, valid
    )
    cells = np.array(states)[:, None] + 1
    notes = {"cells": cells, "stages": 0 * cells, "exploring": valid & (since >= 0)}
    notes |= {"succeeded": ~valid, "timed_out": ~valid}
    notes["goal_change"] = valid * (0 if change is None else 1 if change.added else -1)
    imitation.keep(Rollout(steps, ~valid, notes=notes))


def chances(imitation, state):
    rows = np.array([[state]], np.int32).view(np.uint8)
    return torch.tensor(imitation.agent.forward(rows, np.zeros((1, 0), np.float32))[0][0]).softmax(0)


@pytest.mark.parametrize("size", [20, 400])
def test_the_loss_has_the_gradient_of_the_references(size):
    rng = np.random.default_rng(0)
    log_probs, entropy, values = leaves = [
        torch.tensor(rng.normal(size=size), requires_grad=True) for _ in range(3)
    ]
    returns, weights = torch.tensor(rng.normal(size=size)), torch.tensor(rng.random(size))
    settings = ImitationSettings(weight=0.3, entropy=0.02, value_weight=0.05)
    found = sil_loss(log_probs, entropy, values, (returns - values.detach()).clamp(0, 1), weights, settings)
    useful = [i for i in range(size) if returns[i] > values[i]]
    expected = 0
    for i in useful:
        huber = torch.nn.functional.huber_loss(values[i], returns[i])
        policy = -min(1, (returns[i] - values[i]).item()) * log_probs[i]
        expected += 0.3 * weights[i] * (policy - 0.02 * entropy[i] + 0.05 / 2 * huber) / max(64, len(useful))
    torch.testing.assert_close(torch.autograd.grad(found, leaves), torch.autograd.grad(expected, leaves))


def test_only_rewarded_episodes_are_kept_with_their_discounted_returns():
    imitation = make(capacity=4)
    show(imitation, [1, 2], [0, -1])
    assert len(imitation) == 0
    show(imitation, [1, 2, 3], [1, 0, 4])
    assert imitation.returns[:3].tolist() == [2, 2, 4]
    show(imitation, [4, 5], [0, 1])
    assert imitation.returns.tolist() == [1, 2, 4, 0.5]
    assert imitation.store.observations(imitation.slots)[:, 0].tolist() == [5, 2, 3, 4]
    show(everything := make(rewarded_only=False), [1, 2], [0, -1])
    assert len(everything) == 2


def test_it_repeats_what_beat_the_value_and_nothing_else():
    imitation = make(
        rewarded_only=False, updates=30, batch_size=64, value_weight=0
    )  # or the value catches up
    for _ in range(51):
        show(imitation, [1], [1], action=2)
        show(imitation, [1], [-5], action=0)
    imitation.imitate(1.0)
    assert chances(imitation, 1)[2] > 0.9


def test_returns_follow_the_goals_as_they_come_and_go():
    curriculum = Curriculum()
    imitation = make(curriculum=curriculum)
    show(imitation, [0, 1, 2], [0, 0, 0], since=1)
    curriculum.freeze([2])
    show(imitation, [7], [0], change=Change(1, True))
    assert (len(imitation), imitation.returns[:3].tolist()) == (3, [0.5, 1, 0])
    assert imitation.store.columns["stages"][imitation.slots[:3]].tolist() == [0, 0, 1]
    curriculum.freeze([])
    show(imitation, [7], [0], change=Change(0, False))
    assert not imitation.returns.any()
    assert not imitation.store.columns["stages"][imitation.slots[:3]].any()


def test_rapids_score():
    score = rapid_score(2.0, np.array([5, 6, 5, 7]), np.array([4.0, 1, 4, 16]), ImitationSettings())
    assert score == pytest.approx(2 + 0.1 * 3 / 4 + 0.001 * (0.5 + 1 + 0.5 + 0.25) / 4)


def test_rapid_keeps_and_clones_the_episodes_that_saw_most_or_earned_most():
    imitation = make(Rapid, capacity=5, updates=10, batch_size=16)
    show(imitation, [1, 2, 3], [0, 0, 0], action=1)
    show(imitation, [4, 4], [0, 1], action=2)
    show(imitation, [1, 1, 1], [0, 0, 0], action=0)
    assert imitation.store.observations(imitation.slots)[:, 0].tolist() == [1, 2, 3, 4, 4]
    imitation.imitate(1.0)
    assert min(chances(imitation, 1)[1], chances(imitation, 4)[2]) > 0.9


@given(
    st.lists(
        st.lists(st.sampled_from(["step", "step", "end", "filler"]), min_size=2, max_size=2), max_size=40
    )
)
def test_the_store_gives_back_the_last_steps_of_each_episode_within_its_slots(events):
    store = EpisodeStore(ObservationCodec(spaces.Discrete(99)), {"time": ((), int)}, 0, 2, longest=3)
    held = [[], []]
    for t, kinds in enumerate(np.array(events)):
        rows = np.array([[2 * t], [2 * t + 1]], np.int32).view(np.uint8)
        finished = store.add(rows, kinds == "end", kinds != "filler", time=np.full(2, t))
        for env in np.flatnonzero(kinds != "filler"):
            held[env].append(t)
        for env, episode in zip(np.flatnonzero(kinds == "end"), finished, strict=True):
            assert store.columns["time"][episode].tolist() == held[env][-3:]
            assert store.observations(episode)[:, 0].tolist() == [2 * t + env for t in held[env][-3:]]
            held[env] = []
            store.release(episode)


def test_rapid_finds_a_far_prize_without_a_bonus(tmp_path):
    imitation = {"method": "rapid", "capacity": 500, "updates": 1}
    settings = {"bonus": "none", "sil": True, "imitation": imitation, "steps": 24_000, "until_success": 0.9}
    run = offtrail.train(partial(Corridor, 20), out=tmp_path, seed=1, progress=False, **settings)
    assert run.steps_to_success is not None


@pytest.mark.parametrize("poter", [False, True])
@pytest.mark.parametrize(("method", "memory"), [("sil", "gru"), ("rapid", "none")])
def test_rapid_gets_no_memory_to_recite_its_episodes_with(method, memory, poter):
    table = {"env": "MiniGrid-Empty-5x5-v0", "sil": True, "poter": poter, "imitation": {"method": method}}
    assert resolve(table).learner.memory == memory


def test_defaults_follow_the_agent_and_method_and_other_agents_are_refused():
    def updates(**table):
        return resolve({"env": "Maze-A-v0", "sil": True, **table}).sections["imitation"].updates

    assert [updates(agent="a2c"), updates(agent="ppo"), updates(imitation={"method": "rapid"})] == [4, 10, 5]
    with pytest.raises(InputError, match="a2c and ppo"):
        updates(agent="dqn")
