"""Steps that are watched on a GPU. CPU tensors stand in for its tensors here; test_cuda.py has a GPU's."""

import dataclasses

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from reward_data import RAW, VECTORS, build, walk

from offtrail import InputError, Spaces
from offtrail.core.arrays import map_leaves

NESTED = Spaces(Dict(place=Box(-2, 2, (3,)), item=Discrete(4)), Discrete(3))


def steps_of(samples):
    fields = map_leaves(torch.tensor, dataclasses.asdict(samples))
    return [map_leaves(lambda leaf, t=t: leaf[t], fields) for t in range(len(samples.rewards))]


@pytest.mark.parametrize("spaces", [VECTORS, NESTED], ids=["vectors", "nested"])
@pytest.mark.parametrize("between", ["nothing", "save", "cut", "an array"])
def test_they_earn_what_steps_from_the_host_do(spaces, between):
    bonuses = []
    for on_gpu in (False, True):
        reward = build("e3b", spaces, **RAW).to("cpu", tensor_path=on_gpu)
        for t, step in enumerate(steps_of(walk(spaces))):
            as_arrays = not on_gpu or (t, between) == (5, "an array")
            reward.watch(**map_leaves(torch.Tensor.numpy, step) if as_arrays else step)
            map_leaves(torch.Tensor.zero_, step)  # an env may write to its buffers again
            if (t, between) == (5, "save"):
                reward.load_state_dict(reward.state_dict())
            if (t, between) == (5, "cut"):
                reward.end_episodes([True, False, True])
        bonuses.append(reward.compute())
    assert bonuses[0].shape == (12, 3)
    torch.testing.assert_close(*bonuses)


def test_a_wrong_shape_is_refused_at_once_and_loses_nothing():
    reward, steps = build("count").to("cpu", tensor_path=True), steps_of(walk())
    reward.watch(**steps[0])
    reward.watch(**steps[1])
    with pytest.raises(InputError, match="rewards should have the shape"):
        reward.watch(**map_leaves(lambda leaf: leaf[:2], steps[2]))
    assert reward.compute().shape == (2, 3)


def test_a_wrong_value_is_named_by_compute():
    reward, steps = build("count").to("cpu", tensor_path=True), steps_of(walk())
    steps[4]["rewards"][1] = torch.nan
    for step in steps:
        reward.watch(**step)
    with pytest.raises(InputError, match=r"rewards holds a NaN.* at step 4, env 1\. The 12 steps"):
        reward.compute()
    assert reward.global_step == 0
    reward.watch(**steps[0])
    assert reward.compute().shape == (1, 3)
