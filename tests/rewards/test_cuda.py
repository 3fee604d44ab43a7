"""Rewards on a GPU agree with those on the CPU, and their states move between the two."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from reward_data import EVERY, GRIDS, RAW, VECTORS, build, walk

from offtrail import Spaces
from offtrail.rewards import check_reward

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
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
