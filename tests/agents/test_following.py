"""Long paths, which are learned a few moves at a time."""

import gymnasium as gym
import numpy as np
import pytest
from runs import loop_along, tiny_run, weights

import offtrail
from offtrail.loops.strategies.paths.finder import PathFinder
from offtrail.loops.strategies.paths.follower import Attempt
from offtrail.loops.strategies.paths.places import Places
from offtrail.search import Path


class Ledge(gym.Env):
    """At each place one action leads on, one is deadly and one waits. A twentieth of the steps are lost."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, length=60):
        self.length, self.observation_space = length, gym.spaces.Discrete(length + 1)
        self.ways = np.random.default_rng(0).integers(2, size=length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        moves = action < 2 and self.np_random.random() > 0.05
        dead = bool(moves and action != self.ways[self.x])
        self.x += int(moves and not dead)
        won = self.x == self.length
        return self.x, float(won), won or dead, self.t >= 500, {"is_success": won}

    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        vars(self).update(state)


def along_the_ledge(**search):
    (env := Ledge(20)).reset(seed=0)
    actions = []
    while env.x < env.length:
        env.step(actions.append(env.ways[env.x]) or actions[-1])
    path = Path(0, np.array(actions)[:, None], np.eye(len(actions))[-1], True, True)
    loop = loop_along(lambda: Ledge(20), path, "dqn", {"gamma": 0.9}, stall=10, **search)
    loop._step(np.full((8, 1), 2))  # it takes the envs over
    return loop, loop.find(PathFinder).guide, env.ways


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_a_path_of_sixty_deadly_choices_is_learned(agent, tmp_path):
    settings = {"agent": agent, "bonus": "none", "search": {"stall": 12, "enabled": True, "later_share": 0}}
    settings |= {"steps": 150_000, "until_success": 0.9, "log": {"tensorboard": False}}
    assert offtrail.train(Ledge, out=tmp_path, progress=False, **settings).stopped_by == "target"


def test_standing_still_for_good_costs_as_much_as_a_death():
    loop, guide, ways = along_the_ledge(start_share=0)
    cost = 2 * guide.reach**4
    waits = [loop._step(np.full((8, 1), 2)) for _ in range(11)]
    assert [taken.step.truncateds.all() for taken in waits] == [False] * 10 + [True]
    assert not any(taken.step.terminateds.any() for taken in waits)
    paid = np.mean([taken.added_rewards for taken in waits[1:]])
    assert paid / (1 - 0.9) == pytest.approx(-cost)
    assert (loop.collector.episodes, loop.collector.solved) == (8, 0)

    cost, taken = 2 * guide.reach**4, loop._step(np.full((8, 1), 1 - ways[0]))
    assert taken.step.terminateds.sum() >= 6
    np.testing.assert_allclose(taken.added_rewards, -cost * taken.step.terminateds)


def test_each_step_nearer_is_paid_and_later_starts_use_the_policys_states():
    loop, guide, ways = along_the_ledge(start_share=0)
    loop._step(np.full((8, 1), 2))
    codec, paid = loop.collector.maker.observation_codec, []
    for _ in range(200):
        places = codec.unpack(loop.collector.maker.observations)
        taken = loop._step(ways[places][:, None])
        gains = codec.unpack(taken.step.next_observations) - places
        judged = (places > 0) & ~taken.step.ends
        paid += taken.added_rewards[judged].tolist()
        np.testing.assert_allclose(taken.added_rewards[judged], 0.05 * gains[judged], atol=1e-6)
    assert sum(paid) > 50
    assert guide.reach > 0.99
    kept = [start for distance in range(21) for start in guide._places.own(distance)]
    assert kept
    assert max(codec.unpack(start.row)[0] for start in kept) <= 20 - 15 + 3  # they lived 15 more steps


def test_arriving_pays_as_much_as_going_on_for_good():
    loop, _, ways = along_the_ledge(start_share=0)
    codec = loop.collector.maker.observation_codec
    while not (
        taken := loop._step(ways[codec.unpack(loop.collector.maker.observations)][:, None])
    ).step.ends.any():
        pass
    np.testing.assert_allclose(taken.added_rewards[taken.step.ends], 0.05 / (1 - 0.9), rtol=1e-6)


def test_a_cell_off_the_map_borrows_the_distance_of_a_near_one_at_its_place():
    _, guide, _ = along_the_ledge(start_share=0)
    keys, attempt = guide.routes[0].keys.tolist(), Attempt()
    distance = guide.routes[0].map.distances.get
    early, next_one, late = keys[0], keys[3], keys[-2]
    for key, place in [(early, (0, 0)), (next_one, (1, 0)), (late, (1, 0)), (late, (2, 0))]:
        guide._move_on(0, Attempt(), key, place)
    guide._move_on(0, attempt, early, (0, 0))
    assert distance(early) - distance(late) > 12
    assert guide._move_on(0, attempt, 777, (2, 0)) == 0  # the path is there only much later
    gain = distance(early) - distance(next_one)
    assert guide._move_on(0, attempt, 778, (1, 0)) == pytest.approx(0.05 * gain)
    assert attempt.distance == distance(next_one) < distance(early)


def test_a_new_life_off_the_map_borrows_as_before_or_else_near_its_death():
    _, guide, _ = along_the_ledge(start_share=0)
    keys, distances = guide.routes[0].keys.tolist(), guide.routes[0].map.distances
    way_in, way_out, far = keys[0], keys[8], keys[-1]
    guide._move_on(0, first := Attempt(), way_in, (0, 0))
    guide._move_on(0, first, 777, (0, 0))
    for key in (way_out, far):
        guide._move_on(0, Attempt(), key, (0, 0))
    for key, lender in [(777, way_in), (778, way_out)]:
        guide._move_on(0, later := Attempt(revived=True, died_at=distances[keys[4]]), key, (0, 0))
        assert later.distance == distances[lender]
    assert distances[way_in] > distances[way_out] > distances[far]


@pytest.mark.parametrize("revived", [False, True])
def test_the_moves_of_a_later_life_make_no_shortcut(revived):
    _, guide, _ = along_the_ledge(start_share=0)
    route = guide.routes[0]
    first, last = route.keys[[0, -2]].tolist()
    before = route.map.distances[first]
    for _ in range(3):
        attempt = Attempt(revived=revived)
        for key in (first, last):
            guide._move_on(0, attempt, key, (-1, -1))
    assert route.map.distances[first] == (before if revived else route.map.distances[last] + 1)


def test_starts_lie_shortly_before_failures_and_the_first_of_two_weighs_more():
    (places := Places(200)).hazards[:] = 0
    for _ in range(50):
        places.failed(150), places.failed(50)
    slow = [1 - np.prod(1 - places.hazards[max(1, d - 19) : d + 1]) for d in range(1, 201)]
    np.testing.assert_allclose(places.failures(200), slow, atol=1e-9)
    weight = dict(enumerate(places.weights(200), 1))
    assert weight[160] > weight[60] > 5 * weight[190] > 5 * weight[100] > 5 * weight[20] > 0


def test_a_resumed_run_ends_like_one_left_alone(tmp_path):
    def env():
        return Ledge(25)

    settings = {"agent": "dqn", "bonus": "none", "steps": 6000, "search": {"stall": 30, "enabled": True}}
    whole = tiny_run(env, tmp_path / "whole", **settings)
    half = tiny_run(env, tmp_path / "halves", callback=lambda row: row["steps"] > 4500, **settings)
    assert half.summary["search"]["paths"]
    assert half.steps < whole.steps == offtrail.resume(half, env=env, progress=False).steps
    np.testing.assert_array_equal(weights(half.path), weights(whole.path))
