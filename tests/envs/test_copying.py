"""Copying the states of envs that have no `state_dict`."""

import os
import pickle
import subprocess
import sys
import time
from functools import partial
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics, TimeLimit
from search_envs import Copyable, Corridor, search_of, solve
from tangled_env import Tangled

from offtrail.core.values import to_bytes
from offtrail.envs import generators
from offtrail.envs.restoring import single
from offtrail.envs.restoring.faults import NotCopyable
from offtrail.envs.simulators import SimulatorVectorEnv


def maker(name):
    """A function for a Gymnasium id, whose package may be missing."""
    package = name.partition(":")[0] if ":" in name else "mujoco" if name.endswith("v5") else "gymnasium"
    pytest.importorskip(package)
    if package == "shimmy":
        pytest.importorskip("dm_control")
    return partial(gym.make, name)


def play(env, actions):
    seen = []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        seen.append((gym.spaces.flatten(env.observation_space, observation).tolist(), reward, truncated))
        if terminated or truncated:
            break
    return seen


def actions_of(env, number, seed=0):
    space = pickle.loads(pickle.dumps(env.action_space))
    space.seed(seed)
    return [space.sample() for _ in range(number)]


@pytest.mark.parametrize(
    ("make", "most_bytes"),
    [
        ("CartPole-v1", 700),
        ("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", 700),
        ("offtrail.envs.traps:TrapRoomsSlippery-v0", 700),
        ("Ant-v5", 3000),
        ("gymnasium_robotics:FetchPickAndPlace-v4", 5000),
        ("shimmy:dm_control/finger-turn_easy-v0", 8000),
        (Tangled, 8000),
        (lambda: FrameStackObservation(RecordEpisodeStatistics(TimeLimit(Copyable(), 20)), 3), 2000),
    ],
)
def test_a_state_goes_on_alike_in_another_env(make, most_bytes, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    make = maker(make) if isinstance(make, str) else make
    source, other = make(), make()
    actions = actions_of(source, 30)
    source.reset(seed=1)
    expected = play(source, actions)
    other.reset(seed=2)
    play(other, actions_of(other, 9, 1))
    for stop in (8, 2):
        source.reset(seed=1)
        play(source, actions[:stop])
        state = single.copy_state(source, "beside")
        assert play(source, actions[stop:]) == expected[stop:]
        assert len(state) < most_bytes
        for env in (other, other, source):
            assert single.set_state(env, state) == "beside"
            assert play(env, actions[stop:]) == expected[stop:]
    other.reset(seed=1)
    assert play(other, actions) == expected


def test_a_state_goes_on_in_a_process_that_has_not_met_its_classes():
    env = Tangled()
    env.reset(seed=3)
    play(env, [1, 0, 1])
    state, envs = single.copy_state(env), SimulatorVectorEnv(Tangled, 1, isolated=True)
    envs.apply(0, single.set_state, state)
    assert envs.apply(0, single.step, 1)[0].tolist() == env.step(1)[0].tolist()
    envs.close()


def test_refresh_reaches_every_generator_and_nothing_else():
    env = Tangled()
    env.reset(seed=1)
    state, draws = single.copy_state(env), []
    for seed in (5, 5, 6):
        single.set_state(env, state)
        generators.refresh(env, seed)
        draws.append([each.random() for each in (env.np_random, env.cave.dice, *env.streams)])
    assert draws[0] == draws[1]
    assert len({*draws[1], *draws[2]}) == 8


def test_steps_left_moves_a_time_limit_wherever_it_is():
    class Holding(Corridor):
        def __init__(self):
            self.inner = TimeLimit(Corridor(), 50)

        def reset(self, *, seed=None, options=None):
            return self.inner.reset(seed=seed)

        def step(self, action):
            return self.inner.step(action)

    for env in (Holding(), TimeLimit(Corridor(), 50)):
        env.reset(seed=0)
        single.set_state(env, single.copy_state(env), 3)
        assert len(play(env, [0] * 10)) == 3


class Logging(Corridor):
    """Has a name, a log and a count of its own, which are no part of an episode."""

    names = count()

    def __init__(self):
        self.name, self.log, self.episodes = f"env {next(self.names)}", [], 0

    def reset(self, **keywords):
        self.episodes, self.began = self.episodes + 1, time.perf_counter_ns()
        return super().reset(**keywords)

    def step(self, action):
        self.log.append(action)
        return super().step(action)


def test_names_logs_and_counters_are_left_alone():
    search, later = search_of(Logging), Logging()
    search.advance(1500)
    envs = search.restorer.envs.envs
    assert search.restoring == "copy"
    assert len({env.name for env in envs}) == len(envs)
    assert sum(len(env.log) for env in envs) == search.steps

    for _ in range(3):
        later.reset(seed=9)
        later.step(0)
    assert not single.copying_fault(later)
    single.set_state(later, search.archive.items[5])
    assert (later.log, later.episodes) == ([0, 0, 0], 3)


def test_what_is_counted_at_an_episodes_end_is_left_alone():
    class Winning(Corridor):
        def __init__(self):
            self.wins = 0

        def pay(self, there):
            self.wins += there
            return float(there)

    search, later = search_of(Winning), Winning()
    path = solve(search, 5000)
    search.restorer.replay(np.arange(1), path.seed, [path.actions[:10]])
    later.reset(seed=0)
    assert not single.copying_fault(later)
    later.wins = 70
    single.set_state(later, search.restorer.copy(np.arange(1))[0])
    assert (later.t, later.wins) == (10, 70)


class Spawning(Corridor):
    process = None

    def reset(self, **keywords):
        self.close()
        self.process = subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE)
        return super().reset(**keywords)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()


def test_an_env_with_a_process_is_refused_and_keeps_it():
    running, new = Spawning(), Spawning()
    running.reset(seed=0)
    process = running.process
    for env in (running, new):
        assert "env.process is a Popen" in single.copying_fault(env)
        assert env.process.poll() is None
        env.close()
    assert running.process is process


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda folder: open(os.devnull), "TextIOWrapper"),  # noqa: SIM115
        (lambda folder: (n for n in count()), "generator"),
        (lambda folder: np.memmap(folder / "map", mode="w+", shape=8), "not its own"),
        (lambda folder: np.zeros(10**6), "too long to copy"),
    ],
)
def test_what_cannot_be_copied_is_named(make, fault, tmp_path):
    env = Corridor()
    env.parts = {"one": [part := make(tmp_path)]}
    assert fault in single.copying_fault(env)
    with pytest.raises(NotCopyable, match=r"env\.parts"):
        single.copy_state(env)
    getattr(part, "close", int)()


def test_a_large_array_that_is_read_only_costs_nothing():
    env = Corridor()
    env.prices = np.zeros(10**6)
    env.prices.flags.writeable = False
    env.reset(seed=0)
    assert len(single.copy_state(env)) < 700


class Elsewhere(Corridor):
    """Keeps its place in its class, where no copy looks."""

    places = {}  # noqa: RUF012
    x = property(lambda self: self.places[id(self)], lambda self, x: self.places.update({id(self): x}))


class OpensLate(Corridor):
    def observe(self):
        self.items = iter([1, 2]) if self.x > 15 else None
        return super().observe()


@pytest.mark.parametrize(("env", "fault"), [(Elsewhere, "leaves something out"), (OpensLate, "iterator")])
def test_a_search_turns_to_replay_where_copies_fail(env, fault):
    search = search_of(env)
    assert solve(search, 8000).score == 1
    assert (search.restoring, fault in search.copying_fault) == ("replay", True)


@pytest.mark.parametrize("name", ["subprocess:Popen", "os:system", "offtrail.envs.workers:Worker"])
def test_a_state_names_only_what_belongs_to_the_env(name):
    env, marker = Tangled(), object()
    env.reset(seed=0)
    for parts in (("named", name), ("object", name, 0)):
        state = to_bytes(
            (((), {}, marker), []), special=lambda v, parts=parts: parts if v is marker else None
        )
        with pytest.raises(NotCopyable, match="no part of this env"):
            single.set_state(env, state)
