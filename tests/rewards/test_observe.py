"""`observe=`: a reward that reads part of the observation is the reward of an env that gives only that."""

import dataclasses
import tomllib

import numpy as np
import pytest
import tomli_w
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from reward_data import EVERY, RAW, VECTORS, along, build, changed, walk

from offtrail import InputError, Spaces
from offtrail.core.arrays import map_leaves
from offtrail.rewards import BaseReward, Batch, check_reward, resolve_options
from offtrail.rewards.reading.samples import Reader

TWO, ANY = Box(-2, 2, (2,)), Box(-np.inf, np.inf, (2,))
PICTURE = Box(0, 255, (30, 30, 3), np.uint8)
NESTED = Spaces(
    Dict(arm=Dict(joints=Box(-2, 2, (4,)), grip=Discrete(3)), camera=PICTURE, items=MultiDiscrete([2, 3, 4])),
    Discrete(3),
)


def first_two(observation):
    return observation[:2]


def only_numpy(observation):
    return np.array([float(observation[0]), float(observation[1])])


CASES = {
    "entries": (VECTORS, [3, 1], TWO, lambda x: x[..., [3, 1]]),
    "slice": (VECTORS, slice(2), TWO, lambda x: x[..., :2]),
    "text": (VECTORS, "-2:", TWO, lambda x: x[..., 2:]),
    "array": (VECTORS, np.array([0, 1]), TWO, lambda x: x[..., :2]),
    "key": (NESTED, "camera", PICTURE, lambda x: x["camera"]),
    "branch": (NESTED, ["arm"], NESTED.observation_space["arm"], lambda x: x["arm"]),
    "paths": (
        NESTED,
        "arm.joints.0:2, items.2",
        Tuple([TWO, MultiDiscrete([4])]),
        lambda x: (x["arm"]["joints"][..., :2], x["items"][..., 2:]),
    ),
    "for one": (VECTORS, first_two, ANY, lambda x: x[..., :2]),
    "for any": (VECTORS, lambda x: x[..., :2] * 2, ANY, lambda x: x[..., :2] * 2),
    "across": (
        VECTORS,
        lambda x: (x - x.max())[..., :2],
        ANY,
        lambda x: (x - x.max(-1, keepdims=True))[..., :2],
    ),
    "numpy": (VECTORS, only_numpy, ANY, lambda x: x[..., :2]),
    "by name": (VECTORS, f"{__name__}:first_two", ANY, lambda x: x[..., :2]),
    "crop": (
        NESTED,
        lambda x: x["camera"][:28, :28],
        Box(0, 255, (28, 28, 3), np.uint8),
        lambda x: x["camera"][:, :, :28, :28],
    ),
}


def seen_as(samples, function):
    return changed(
        samples,
        observations=function(samples.observations),
        next_observations=function(samples.next_observations),
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tensor_path", [False, True])
def test_every_way_to_choose(case, tensor_path):
    spaces, observe, space, function = CASES[case]
    samples = changed(walk(spaces), valid=np.arange(36).reshape(12, 3) % 5 > 0)
    expected = build("noveld", Spaces(space, Discrete(3))).compute(seen_as(samples, function))
    reward = build("noveld", spaces, observe=observe).to("cpu", tensor_path)
    found = reward.compute(map_leaves(torch.tensor, dataclasses.asdict(samples)))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    if tensor_path and case != "numpy":
        assert reward.to("meta").compute(samples).is_meta


@pytest.mark.parametrize("name", EVERY)
def test_every_method_takes_it_also_from_packed_steps(name):
    reward, plain = build(name, observe=[0, 1]), build(name, Spaces(TWO, Discrete(3)))
    for seed, form in enumerate(
        [lambda x: x, Reader(VECTORS).pack, lambda x: Batch.of(Reader(VECTORS).pack(x))]
    ):
        samples, narrow = walk(seed=seed), seen_as(walk(seed=seed), lambda x: x[..., :2])
        assert torch.equal(reward.compute(form(samples)), plain.compute(narrow))
        assert torch.equal(reward.refresh(form(samples)), plain.refresh(narrow))


def test_noise_that_is_left_out_earns_nothing():
    states = np.random.default_rng(0).uniform(-2, 2, (10, 1, 4)) * [0, 0, 1, 1]
    assert build("count", scope="first_visit", **RAW).compute(along(states)).all()
    assert not build("count", scope="first_visit", observe=[0, 1], **RAW).compute(along(states)).any()


def test_the_terms_of_a_mix_can_read_different_things():
    def terms():
        return build("e3b", observe=[0], **RAW), build("count", observe=first_two, **RAW), build("rnd", **RAW)

    (a, b, c), (x, y, z) = terms(), (term.compute(walk()) for term in terms())
    torch.testing.assert_close((a * b + c).compute(walk()), x * y + z)
    check_reward("e3b*count", observe=[0, 1], latent_dim=8)


def test_a_handwritten_reward_gets_what_is_observed():
    class Sum(BaseReward):
        def compute(self, samples, sync=True):
            super().compute(samples)
            return samples["next_observations"].sum(2)

    reward = Sum(VECTORS, observe=[1, 2])
    assert reward.obs_shape == (2,)
    np.testing.assert_allclose(reward.compute(walk()), walk().next_observations[..., 1:3].sum(2))


def test_it_passes_through_toml():
    resolved = resolve_options("count", {"observe": (0, slice(2, 4))})
    assert tomllib.loads(tomli_w.dumps(resolved))["observe"] == [0, "2:4:1"]


@pytest.mark.parametrize(
    ("spaces", "observe", "message"),
    [
        (VECTORS, [4], "entries 0 to 3"),
        (VECTORS, "3:1", "entries 0 to 3"),
        (VECTORS, "position", "has no keys"),
        (VECTORS, [], "is empty"),
        (VECTORS, 0.5, "must be keys, entries"),
        (NESTED, "camra", "Did you mean 'camera'"),
        (NESTED, [0], "Unknown key"),
        (NESTED, "camera.0", "entries of a picture"),
        (NESTED, lambda x: x["leg"], r"failed on an observation .*KeyError: 'leg'"),
        (VECTORS, lambda x: None, "returned None"),
    ],
)
def test_a_mistake_names_its_cause(spaces, observe, message):
    with pytest.raises(InputError, match=message):
        build("count", spaces, observe=observe)


def test_a_state_of_another_choice_is_refused():
    with pytest.raises(InputError, match="its observe should be"):
        build("count", observe=[0]).load_state_dict(build("count", observe=[1]).state_dict())
