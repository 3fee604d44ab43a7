"""Rewards on a GPU agree with those on the CPU, and their states move between the two."""

import numpy as np
import pytest
import torch
from gpu import ON_GPU, waits
from gymnasium.spaces import Box, Discrete
from reward_data import EVERY, GRIDS, RAW, VECTORS, build, mapped, walk

from offtrail import Spaces
from offtrail.rewards import check_reward

pytestmark = ON_GPU
PICTURES = Spaces(Box(0, 255, (4, 36, 36), np.uint8), Discrete(3))


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("spaces", [VECTORS, GRIDS, PICTURES], ids=["vectors", "grids", "pictures"])
def test_a_state_moves_between_devices(name, spaces):
    cpu, gpu = build(name, spaces, **RAW), build(name, spaces, seed=1, device="cuda", **RAW)
    for seed, (source, target) in enumerate([(cpu, gpu), (gpu, cpu)]):
        source.compute(walk(spaces))
        target.load_state_dict(source.state_dict())
        on_cpu, on_gpu = (reward.compute(walk(spaces, seed=seed)) for reward in (cpu, gpu))
        assert on_gpu.is_cuda
        torch.testing.assert_close(on_gpu.cpu(), on_cpu, rtol=1e-2, atol=1e-3)
    assert cpu.to("cuda").compute(walk(spaces)).is_cuda


@pytest.mark.parametrize("name", EVERY)
def test_the_checks_pass(name):
    check_reward(name, device="cuda")


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("spaces", [GRIDS, PICTURES], ids=["grids", "pictures"])
def test_watch_never_waits_and_compute_at_most_once(name, spaces):
    reward = build(name, spaces, device="cuda")
    samples = mapped(walk(spaces, 16, 6), lambda field: torch.tensor(field, device="cuda"))

    def watch():
        for step in zip(*vars(samples).values(), strict=True):
            reward.watch(*step)

    for _ in range(2):
        assert waits(watch) == 0
        assert waits(reward.compute) <= 1
    assert waits(lambda: reward.compute(samples, check=False)) == 0


def test_dropout_leaves_the_gpus_generator_alone():
    reward = build("rnd", device="cuda", encoder_model=lambda space: torch.nn.Dropout(0.5))
    state = torch.cuda.get_rng_state()
    reward.compute(walk())
    assert torch.equal(state, torch.cuda.get_rng_state())
