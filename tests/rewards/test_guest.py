"""Rewards in other people's programs: their PyTorch settings, their seeds and their subclasses."""

import copy
import inspect
import io
import lzma
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from reward_data import EVERY, GRIDS, RAW, VECTORS, build, walk

from offtrail import InputError, Spaces
from offtrail.core.migration.nets import format_1_readings
from offtrail.rewards import METHODS, RND, BaseReward, Count, Fabric, check_reward
from offtrail.rewards.checking.checks import same_state
from offtrail.rewards.saving import declared

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1" / "rewards.pt.xz"
STORED = torch.load(io.BytesIO(lzma.decompress(FORMAT_1.read_bytes())), weights_only=True)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "float64": lambda: default_dtype(torch.float64),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "device": lambda: torch.device("meta"),
}


def life(name, spaces):
    reward = build(name, spaces)
    first = reward.compute(walk(spaces))
    reward.update(walk(spaces, seed=1))
    reward.load_state_dict(reward.state_dict())
    reward.end_episodes()
    return reward, [first, reward.refresh(walk(spaces)), reward.compute(walk(spaces, seed=2))]


@pytest.mark.parametrize("name", EVERY)
def test_the_callers_settings_change_nothing(name):
    spaces = GRIDS if EVERY.index(name) % 2 else VECTORS
    plain, expected = life(name, spaces)
    expected.append(plain.compute(walk(spaces)))
    for label, setting in SETTINGS.items():
        with setting():
            reward, found = life(name, spaces)
        for a, b in zip([*found, reward.compute(walk(spaces))], expected, strict=True):
            assert a.dtype == torch.float32, label
            assert torch.equal(a, b), label


@pytest.mark.parametrize("how", ["level", "allow_tf32", "switch", "every switch"])
def test_products_are_exact_inside_a_reward_and_as_the_caller_set_them_after(how):
    backends, seen = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul), []

    def precisions():
        return [backend.fp32_precision for backend in backends]

    class Looks(BaseReward):
        def bonus(self, batch):
            seen.extend(precisions())
            return batch.rewards

    try:
        if how == "level":
            torch.set_float32_matmul_precision("medium")
        elif how == "allow_tf32":
            backends[0].allow_tf32 = True
        else:
            (backends[0] if how == "switch" else torch.backends).fp32_precision = "tf32"
        before = precisions()
        Looks(VECTORS).compute(walk())
        assert (seen, precisions()) == (["ieee", "ieee"], before)
        assert how.endswith("switch") or backends[0].allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend in (torch.backends, *backends):
            backend.fp32_precision = "none"


def test_a_state_without_moments_for_the_modules_in_containers_loads():
    class Extra(RND):
        def build(self):
            self.heads = [torch.nn.Linear(2, 2)]
            super().build()

    plain, extra = RND(VECTORS), Extra(VECTORS)
    plain.compute(walk())
    state = extra.state_dict()
    state["base"]["optimiser"] = moments = plain.state_dict()["base"]["optimiser"]
    extra.load_state_dict(state)
    assert same_state(extra.optimiser.state_dict()["means"][:-2], moments["means"])


class Forward(BaseReward):
    """In RLeXplore's manner: its own network and optimiser, sized by `obs_shape`."""

    def __init__(self, envs, device="cpu", beta=1.0):
        super().__init__(envs, device, beta, 0.0, None, "rms", "none")
        self.envs, self.activation = envs, torch.tanh
        self.net = torch.nn.Linear(self.obs_shape[0], self.obs_shape[0]).to(self.device)
        self.opt = torch.optim.SGD(self.net.parameters(), 0.1)

    def errors(self, samples):
        return (
            (self.activation(self.net(samples["observations"])) - samples["next_observations"])
            .square()
            .mean(-1)
        )

    def compute(self, samples, sync=True):
        super().compute(samples)
        bonus = self.errors(samples)
        if sync:
            self.update(samples)
        return self.scale(bonus)

    def update(self, samples):
        self.opt.zero_grad()
        (loss := self.errors(samples).mean()).backward()
        self.opt.step()
        return loss


@pytest.mark.parametrize("label", ["autocast", "float64", "inference", "no_grad"])
def test_a_handwritten_reward_trains_under_them(label):
    with SETTINGS["float64" if label == "float64" else "no_grad"]():
        reward = Forward(VECTORS)
    losses = []
    with SETTINGS[label]():
        for _ in range(3):
            assert reward.compute(walk()).dtype == torch.float32
            losses.append(reward.metrics["loss/forward_total"])
    assert losses[-1] < losses[0]


def test_a_handwritten_reward_stays_on_its_device_and_its_class_is_left_alone():
    assert Forward(VECTORS, "meta").compute(walk()).is_meta
    assert not hasattr(Forward.compute, "__wrapped__")
    assert list(inspect.signature(Forward).parameters) == ["envs", "device", "beta"]
    assert inspect.signature(RND).parameters["obs_norm_type"].default == "rms"
    reward = Forward(VECTORS)
    for twin in (copy.deepcopy(reward), pickle.loads(pickle.dumps(reward))):
        twin.compute(walk())
        assert (twin.global_step, reward.global_step) == (36, 0)


def test_a_reward_built_before_pytorch_is_seeded_is_the_same_in_every_process():
    script = """
import gymnasium as gym, torch, offtrail.rewards as rewards
def weight(reward):
    return next(reward.error.parameters()).sum().item()
env = gym.make("CartPole-v1")
early = weight(rewards.NovelD(env)), weight(rewards.make("noveld", env))
assert early == (weight(rewards.NovelD(env, seed=0)),) * 2
torch.manual_seed(2**40)
assert weight(rewards.NovelD(env)) == weight(rewards.NovelD(env, seed=2**40)) != early[0]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Clipped(Fabric):
    def compute(self, samples, sync=True):
        return super().compute(samples, sync).clamp(min=0)


class Larger(Fabric):
    def compute(self, samples, sync=True):
        return torch.maximum(*(term.compute(samples, sync) for term in self.terms))


@pytest.mark.parametrize("mode", ["sum", "product"])
def test_a_subclass_of_fabric_can_add_to_its_compute(mode):
    clipped, plain = (cls(build("e3b"), build("rnd"), mode=mode) for cls in (Clipped, Fabric))
    for seed in range(2):
        bonus = clipped.compute(walk(seed=seed))
        assert torch.equal(bonus, plain.compute(walk(seed=seed)).clamp(min=0))
    assert torch.equal(clipped.earned + clipped.refresh(walk()), bonus)


def test_a_subclass_of_fabric_can_combine_its_terms_itself():
    mix, terms = Larger(build("e3b"), build("rnd")), [build("e3b"), build("rnd")]
    for seed in range(2):
        assert torch.equal(
            mix.compute(walk(seed=seed)), torch.maximum(*(term.compute(walk(seed=seed)) for term in terms))
        )
    assert (mix.global_step, mix.metrics["bonus/rnd"]) == (72, terms[1].metrics["bonus/rnd"])
    check_reward(Larger(build("e3b"), build("count")))


class Tally:
    total = 0


class Keeps(Count):
    def __init__(self, envs):
        self.early = [0]
        super().__init__(envs)
        self.late, self.function, self.space = None, np.sqrt, self.action_space

    def bonus(self, batch):
        self.early[0] += 1
        self.late = batch.rewards + 1
        return super().bonus(batch)


def test_a_subclass_is_saved_whole_or_refused():
    reward, loaded = Keeps(VECTORS), Keeps(VECTORS)
    reward.compute(walk())
    torch.save(reward.state_dict(), file := io.BytesIO())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert (loaded.early, type(loaded.late), loaded.late.tolist()) == ([1], np.ndarray, [1] * 36)
    reward.tally = Tally()
    with pytest.raises(InputError, match=r"Keeps.tally is a Tally, which cannot be saved.*`unsaved`"):
        reward.state_dict()
    assert (
        "tally"
        not in type("Lists", (Keeps,), {"unsaved": ("tally",), "tally": Tally()})(VECTORS).state_dict()[
            "state"
        ]
    )


@pytest.mark.parametrize("name", ["noveld", "e3b*count"])
def test_a_state_brings_the_way_that_it_read_its_observations(name):
    spaces = Spaces(Box(0, 1, (3, 30, 30), np.float64), Discrete(2))
    old = build(
        name,
        Spaces(spaces.observation_space, Discrete(2), readings=format_1_readings(spaces.observation_space)),
        **RAW,
    )
    new, samples = build(name, spaces, seed=1, **RAW), walk(spaces, 4)
    assert new.reader.observations.width > old.reader.observations.width
    old.compute(samples)
    new.load_state_dict(old.state_dict())
    assert torch.equal(new.compute(samples), old.compute(samples))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("spaces", [VECTORS, GRIDS], ids=["vectors", "grids"])
def test_a_method_declares_the_keys_of_its_state(name, spaces):
    (reward := build(name, spaces)).compute(walk(spaces))
    assert reward.state_dict()["state"].keys() <= declared(reward).keys()


def test_an_attribute_may_be_renamed_under_its_key():
    first = type("Tally", (BaseReward,), {"build": lambda self: setattr(self, "old", 3)})(VECTORS)
    renamed = {"build": lambda self: setattr(self, "new", 0), "_saved": {"old": "new"}}
    (second := type("Tally", (BaseReward,), renamed)(VECTORS)).load_state_dict(first.state_dict())
    assert (second.new, second.state_dict()["state"]) == (3, {"old": 3})


@pytest.mark.parametrize("hash_bits", [0, 64])
def test_counts_of_wide_rows_go_on_under_the_keys_that_were_stored(hash_bits):
    spaces = Spaces(Box(0, 255, (3, 40, 40), np.uint8), Discrete(2))
    (old, new), samples = (
        (build("count", spaces, hash_bits=hash_bits, **RAW) for _ in range(2)),
        walk(spaces, 4),
    )
    old._stream.widest = np.inf
    first, state = old.compute(samples), old.state_dict()
    del state["base"]["stream"]["widest"]
    state["format"], state["base"]["stream"]["in_blocks"] = 2, False
    task = {"largest": 0, "magnitude": 0, "large_rewards": 0}
    state["base"]["weight"]["automatic"] = {"task": task, "unrewarded": 0.01}
    new.load_state_dict(state)
    assert torch.equal(second := new.compute(samples), old.compute(samples))
    assert (second < first).all()


@pytest.mark.parametrize("name", STORED["rewards"])
def test_a_state_of_format_1_loses_nothing_and_goes_on_with_tensors(name):
    stored, options = STORED["rewards"][name], {} if name == "count" else {"latent_dim": 2}
    first, second = (build(name, seed=seed, **options) for seed in (1, 2))
    first.load_state_dict(stored["state"])
    if "terms" not in (old := stored["state"]["state"]):
        new = first.state_dict()
        assert same_state(old["rng"], new["base"]["rng"])
        for key in old.keys() & {"optimiser", "inputs"}:
            assert same_state(old[key], new["base"][key])
        assert {key for key in old if key[0] != "_"} <= {*new["base"], *new["state"]}
    second.load_state_dict(first.state_dict())
    bonus = second.to("cpu", tensor_path=True).compute(STORED["samples"])
    torch.testing.assert_close(bonus, first.compute(STORED["samples"]), rtol=1e-2, atol=1e-5)
