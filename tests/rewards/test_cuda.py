"""Rewards on a GPU agree with those on the CPU, and their states move between the two."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpu import ON_GPU, waits
from gymnasium.spaces import Box, Discrete
from reward_data import EVERY, GRIDS, RAW, VECTORS, along, build, mapped, walk

from offtrail import Spaces
from offtrail.rewards import BaseReward, LearnedReward, check_reward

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
        torch.save(source.state_dict(), file := io.BytesIO())
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))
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


@pytest.mark.parametrize("name", ["re3", "etd", "e3b", "deir", "ride", "ngu"])
def test_tf32_changes_no_bonus(name):
    """Small steps about distant points, where rounded products would lose the distances."""
    rng = np.random.default_rng(0)
    samples = along(rng.uniform(-1.5, 1.5, (4, 4)) + rng.normal(0, 0.01, (17, 4, 4)).cumsum(0))
    exact = build(name, device="cuda", **RAW).compute(samples)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        torch.testing.assert_close(build(name, device="cuda", **RAW).compute(samples), exact)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


class Heads(LearnedReward):
    def build(self):
        self.encoder = self.make_encoder()
        self.heads = {"one": torch.nn.Linear(128, 1), "pair": (torch.nn.Linear(128, 1), torch.ones(1))}

    def bonus(self, batch):
        e, (second, scale) = self.encoder(batch.next_observations), self.heads["pair"]
        return (self.heads["one"](e) - scale * second(e))[:, 0] ** 2

    def loss(self, batch):
        return {"heads": self.bonus(batch)}


def test_modules_in_dicts_and_tuples_move_and_train():
    reward = Heads(VECTORS, device="cuda")
    weights = [reward.heads["one"].weight, reward.heads["pair"][0].weight]
    before = [weight.clone() for weight in weights]
    reward.load_state_dict(reward.state_dict())
    assert reward.compute(walk()).is_cuda
    assert not any(map(torch.equal, weights, before))
    assert reward.to("cpu").compute(walk()).is_cpu


def test_an_optimiser_of_pytorchs_moves_with_its_parameters():
    class Handwritten(BaseReward):
        def build(self):
            self.net = torch.nn.Linear(4, 1)
            self.optimiser = torch.optim.Adam(self.net.parameters(), foreach=False)

        def compute(self, samples):
            return self.net(samples["observations"])[..., 0]

        def update(self, samples):
            self.optimiser.zero_grad()
            self.net(samples["observations"]).mean().backward()
            self.optimiser.step()

    reward = Handwritten(VECTORS)
    reward.compute(walk())
    assert reward.to("cuda").compute(walk()).is_cuda


@pytest.mark.parametrize("as_arrays", [False, True])
def test_the_caller_may_reuse_pinned_buffers_at_once(as_arrays):
    pinned = mapped(walk(GRIDS), lambda field: torch.tensor(field).pin_memory())
    reward = build("rnd", GRIDS, device="cuda")
    bonus = reward.compute(mapped(pinned, torch.Tensor.numpy) if as_arrays else pinned, check=False)
    mapped(pinned, torch.Tensor.zero_)
    torch.testing.assert_close(bonus, build("rnd", GRIDS, device="cuda").compute(walk(GRIDS)))


def test_another_thread_uses_the_gpu_that_the_reward_was_built_on():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(1):
        reward = build("rnd", device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(reward.compute, walk()).result().device == torch.device("cuda:1")
