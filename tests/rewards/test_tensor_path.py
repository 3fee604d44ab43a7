"""The code that a GPU runs, tried without one: on CPU tensors for its values, and on "meta" for its waits."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from reward_data import EVERY, GRIDS, RAW, VECTORS, along, build, changed, mapped, part, walk
from torch.utils._python_dispatch import TorchDispatchMode

from offtrail import InputError, RunError, Spaces
from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.rewards import RND, Count, check_reward, make
from offtrail.rewards.checking.checks import same_state
from offtrail.rewards.reading.samples import Reader
from offtrail.rewards.reading.tensors import unpack_actions, unpack_observations

PICTURES = Spaces(Box(0, 255, (36, 36, 3), np.uint8), Box(-1, 1, (2,)))
MIXED = Spaces(
    Dict(
        view=Box(0, 1, (2, 30, 30)), map=Box(-1, 5, (5, 5), int), ids=Box(0, 5000, (6, 6), np.int16),
        rest=Tuple([Box(-np.inf, np.inf, (2, 3), np.float64), Discrete(4, start=-1), MultiBinary(3)]),
        items=MultiDiscrete([2, 5], start=[1, 0]), mask=Box(0, 1, (9, 9), bool),
    ),
    MultiDiscrete([2, 3]),
)  # fmt: skip
SPACES = {"vectors": VECTORS, "grids": GRIDS, "pictures": PICTURES, "mixed": MIXED}
# Their training draws for each row, or each distinct row, so the paths agree only in distribution.
RANDOM = ("disagreement", "drnd", "cfn", "deir", "etd")
every = pytest.mark.parametrize("name", EVERY)


def tensors(samples, device="cpu"):
    return map_leaves(lambda leaf: torch.tensor(leaf).to(device), dataclasses.asdict(samples))


def eventful(spaces, seed, steps=9):
    """With episode ends, filler rows and task rewards of both signs."""
    rng = np.random.default_rng(seed)
    rewards = rng.choice([0, 0, 0, 1, -0.5], (steps, 3))
    return changed(walk(spaces, steps, seed=seed), valid=rng.random((steps, 3)) < 0.8, rewards=rewards)


def on_tensors(reward):
    return reward.to("cpu", tensor_path=True)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=2e-3 * float(expected.abs().max()))


class Operations(TorchDispatchMode):
    """Counts what PyTorch dispatches."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


@every
@pytest.mark.parametrize("kind", ["vectors", "grids"])
def test_tensors_give_the_values_of_arrays(name, kind):
    compiled, plain = build(name, SPACES[kind]), on_tensors(build(name, SPACES[kind]))
    for seed in range(3):
        samples = eventful(SPACES[kind], seed)
        close(plain.compute(tensors(samples)), compiled.compute(samples))
        if name in RANDOM:  # which also moves a state from one path to the other
            source, target = (plain, compiled) if seed % 2 else (compiled, plain)
            target.load_state_dict(source.state_dict())
        else:
            assert plain.metrics == pytest.approx(compiled.metrics, rel=1e-2, abs=1e-5)
        close(plain.refresh(tensors(samples)), compiled.refresh(samples))
        for reward in (compiled, plain):
            reward.end_episodes([seed == 0, False, seed == 1])
    assert plain.global_step == compiled.global_step


@pytest.mark.parametrize("name", ["drnd", "cfn", "deir", "etd"])
def test_without_fillers_they_also_draw_alike(name):
    compiled, plain = build(name, batch_size=12), on_tensors(build(name, batch_size=12))
    for seed in range(3):
        close(plain.compute(tensors(walk(seed=seed))), compiled.compute(walk(seed=seed)))
        assert plain.metrics == pytest.approx(compiled.metrics, rel=1e-2, abs=1e-5)


@pytest.mark.parametrize("kind", ["pictures", "mixed"])
@pytest.mark.parametrize("name", ["count", "noveld", "ngu"])
def test_they_do_on_every_kind_of_observation(name, kind):
    compiled, plain = build(name, SPACES[kind]), on_tensors(build(name, SPACES[kind]))
    for seed in range(2):
        samples = eventful(SPACES[kind], seed)
        close(plain.compute(tensors(samples), sync=False), compiled.compute(samples, sync=False))


@pytest.mark.parametrize("gamma", [None, 0.9])
@pytest.mark.parametrize("kind", ["none", "rms", "minmax", "zscore"])
def test_they_do_under_every_normaliser(kind, gamma):
    compiled, plain = (build("count", rwd_norm_type=kind, gamma=gamma, kappa=0.01) for _ in range(2))
    on_tensors(plain)
    for seed in range(4):
        samples = eventful(VECTORS, seed)
        samples.valid[:] &= seed != 2
        torch.testing.assert_close(plain.compute(tensors(samples)), compiled.compute(samples))


def costly(seed, steps=40):
    """A cost of time in 16 envs, among states that never repeat."""
    samples = walk(VECTORS, steps, 16, seed=seed)
    states = np.random.default_rng(seed).normal(size=samples.observations.shape).astype(np.float32)
    return changed(samples, rewards=np.full((steps, 16), -2.0), next_observations=states)


@pytest.mark.parametrize("name", ["count", "count+e3b*count"])
def test_the_weight_follows_a_cost_and_its_cells_as_on_the_host(name):
    compiled, plain, weights = build(name), on_tensors(build(name)), []
    for seed in range(18):
        plain.compute(tensors(costly(seed)), sync=False), compiled.compute(costly(seed), sync=False)
        plain.state_dict()
        weights.append(compiled.weight)
        assert plain.weight == pytest.approx(compiled.weight)
    assert max(weights) > 1000 * weights[-1]


@pytest.mark.parametrize("then", ["compute", "update", "update from the host", "save", "move", "many more"])
@pytest.mark.parametrize("name", ["count", "count+rnd"])
def test_unchecked_steps_move_the_weight_at_the_next_wait(name, then):
    reward, paid = on_tensors(build(name)), changed(walk(), rewards=np.full((12, 3), 1000.0))
    first = reward.weight
    reward.compute(tensors(paid), check=False)
    assert reward.weight == first
    {
        "compute": lambda: reward.compute(tensors(walk())),
        "update": lambda: reward.update(tensors(walk())),
        "update from the host": lambda: reward.update(walk()),
        "save": reward.state_dict,
        "move": lambda: reward.to("cpu"),
        "many more": lambda: [reward.compute(tensors(walk()), False, False) for _ in range(22)],
    }[then]()
    assert reward.weight == pytest.approx(first * 100 * (1 + 10 * np.exp(-36 / 20)))


@pytest.mark.parametrize("kind", SPACES)
def test_tensors_pack_to_the_same_bytes_and_back(kind):
    reader, samples = Reader(SPACES[kind]), walk(SPACES[kind], 3, 2)
    expected, (found, faults) = reader.pack(samples), reader.read(tensors(samples), torch.device("cpu"))
    assert same_state([x.numpy() for x in found], list(expected))
    assert not any(fault.bad.any() for fault in faults)
    again = (
        unpack_observations(reader.observations, found.observations),
        unpack_actions(reader.actions, found.actions),
    )
    assert same_state(
        [x.numpy() for x in leaves_of(again)], leaves_of((samples.observations, samples.actions))
    )


@every
def test_it_computes_and_trains_where_no_value_can_be_read(name):
    for spaces in (VECTORS, GRIDS) if name in ("ride", "noveld") else (VECTORS,):
        reward, samples = (
            build(name, spaces, device="meta", gamma=0.9),
            tensors(eventful(spaces, 0, 2), "meta"),
        )
        for t in range(2):
            reward.watch(**map_leaves(lambda leaf, t=t: leaf[t], samples))
        reward.end_episodes(torch.ones(3, dtype=torch.bool, device="meta"))
        for bonus in (reward.compute(), reward.compute(samples), reward.refresh(samples), reward.earned):
            assert (bonus.shape, bonus.dtype, bonus.is_meta) == ((2, 3), torch.float32, True)
        assert bool(reward.update(samples)) == (name not in ("count", "re3", "frontier"))
        assert "bonus/total" in reward.metrics


@pytest.mark.parametrize("kind", ["pictures", "mixed"])
def test_it_does_so_on_every_kind_of_observation_and_after_a_move(kind):
    reward, samples = build("noveld*e3b", SPACES[kind]), eventful(SPACES[kind], 0, 2)
    reward.compute(samples)
    reward.to("meta")
    assert reward.compute(samples).is_meta
    assert reward.compute(tensors(samples, "meta")).is_meta


@every
def test_more_envs_take_no_more_operations(name):
    def operations(envs):
        reward, states = make(name, VECTORS, device="meta"), torch.zeros(7, envs, 4, device="meta")
        flags = states[1:, :, 0]
        with Operations() as counted:
            reward.compute(
                vars(along(states, actions=flags, rewards=flags, terminateds=flags, truncateds=flags))
            )
        return counted.count

    assert operations(16_384) <= operations(256) + 10


@pytest.mark.parametrize("name", ["noveld", "e3b*rnd+etd+re3"])
def test_watch_never_reads_and_compute_once(name, monkeypatch):
    reward, samples, reads = on_tensors(build(name)), tensors(eventful(VECTORS, 0)), []
    reward.compute(samples)  # the first call tries some of PyTorch's kernels on the CPU
    for method in ("tolist", "item", "numpy", "__bool__", "__float__", "__int__", "__index__"):
        original = getattr(torch.Tensor, method)
        monkeypatch.setattr(
            torch.Tensor, method, lambda *a, f=original, m=method, **k: reads.append(m) or f(*a, **k)
        )
    monkeypatch.setattr("offtrail.kernels.differences.runs_compiled", lambda x: False)
    for rollouts in range(2):
        for t in range(9):
            reward.watch(**map_leaves(lambda leaf, t=t: leaf[t], samples))
        assert len(reads) == rollouts
        reward.compute()
    reward.compute(samples, check=False)
    assert reads == ["numpy"] * 2


@pytest.mark.parametrize("name", ["noveld", "re3", "cfn", "deir", "e3b*rnd+0.5*etd"])
def test_the_checks_pass(name):
    check_reward(lambda envs, seed: on_tensors(build(name, envs, seed, latent_dim=16)))


def test_a_bad_value_is_refused_before_anything_changes():
    reward, samples = on_tensors(build("e3b+rnd")), walk()
    reward.compute(tensors(samples))
    state, broken = reward.state_dict(), samples.next_observations.copy()
    broken[5, 2, 1] = np.nan
    faults = {
        r"next_observations holds a NaN.* step 5, env 2": changed(samples, next_observations=broken),
        r"actions holds .*outside its space": changed(samples, actions=samples.actions + 0.5),
        "neither true nor false": changed(samples, terminateds=samples.terminateds + 2),
        r"shape \(12, 3, 4\), but has \(12, 3, 2\)": changed(samples, observations=broken[..., :2]),
    }
    for message, bad in faults.items():
        for call in (reward.compute, reward.update, reward.refresh):
            with pytest.raises(InputError, match=message):
                call(tensors(bad))
    assert same_state(state, reward.state_dict())


def test_unchecked_bad_steps_are_fillers_until_the_next_check():
    told, untold, samples = on_tensors(build("ngu")), on_tensors(build("ngu")), walk()
    samples.rewards[5, 2] = np.nan
    expected = told.compute(tensors(changed(samples, valid=np.isfinite(samples.rewards))))
    assert torch.equal(untold.compute(tensors(samples), check=False), expected)
    with pytest.raises(
        InputError, match=r"rewards holds a NaN.* at env 2\. That was in a call with check=False"
    ):
        untold.update(tensors(walk()))
    assert torch.equal(untold.compute(tensors(walk())), told.compute(tensors(walk())))


def test_a_bonus_that_is_not_finite_pays_0_and_the_next_call_raises():
    class Infinite(Count):
        takes_tensors = True

        def bonus(self, batch):
            return 1 / super().bonus(batch).log()

    reward = on_tensors(Infinite(VECTORS))
    assert reward.compute(walk()).isfinite().all()
    with pytest.raises(RunError, match="infinite bonus is not finite"):
        reward.compute(walk())


def test_a_subclass_written_for_arrays_goes_on_getting_them():
    class Halved(RND):
        def bonus(self, batch):
            assert isinstance(batch.env, np.ndarray)
            return super().bonus(batch).numpy() / 2

    class Slower(RND):
        lr = 1e-5

    samples = eventful(VECTORS, 0)
    expected = on_tensors(RND(VECTORS, seed=0, **RAW) * Count(VECTORS, **RAW)).compute(tensors(samples)) / 2
    close(
        on_tensors(Halved(VECTORS, seed=0, **RAW) * Count(VECTORS, **RAW)).compute(tensors(samples)), expected
    )
    assert Slower(VECTORS, device="meta").compute(samples).is_meta


@pytest.mark.parametrize(
    ("name", "options"), [("pseudocounts", {"capacity": 10**9}), ("e3b", {"latent_dim": 4096})]
)
def test_a_memory_that_cannot_fit_is_refused_at_the_first_step(name, options):
    reward = make(name, VECTORS, device="meta", **options)
    with pytest.raises(InputError, match=r"episodic memory needs [\d,.]+ GB"):
        reward.compute(along(np.zeros((2, 16_384, 4))))


def test_defaults_follow_the_number_of_envs(monkeypatch):
    samples = mapped(along(np.zeros((25, 4096, 4))), lambda field: torch.tensor(field, device="meta"))
    for name, options, expected in [("rnd", {}, 6), ("etd", {}, 6), ("rnd", {"batch_size": 8192}, 12)]:
        reward, steps = make(name, VECTORS, device="meta", **options), []
        monkeypatch.setattr(reward.optimiser, "step", lambda steps=steps: steps.append(1))
        reward.compute(samples)
        assert len(steps) == expected
        assert name != "etd" or reward.recent.capacity == 128 * 4096


@pytest.mark.parametrize("tensor_path", [False, True])
def test_re3_samples_many_envs_evenly_however_the_steps_come(tensor_path):
    states = np.random.default_rng(0).normal(size=(13, 1024, 4)).astype(np.float32)
    states[..., 0] = np.arange(1024)
    whole, stepwise = build("re3", **RAW), build("re3", **RAW).to("cpu", tensor_path)
    expected = whole.compute(along(states), sync=False)
    close(torch.cat([stepwise.compute(part(along(states), [t]), sync=False) for t in range(12)]), expected)
    envs = whole.store["rows"].view(np.float32)[:, 0]
    assert len(set(envs)) == len(envs) == pytest.approx(625 * 13 / 40, rel=0.05)
