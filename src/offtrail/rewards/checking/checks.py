"""What every reward must do. Each check's docstring is its title, and a failure says how to mend it."""

import io
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from offtrail.core.state import snapshot
from offtrail.core.transitions import Step
from offtrail.nets.devices import to_array
from offtrail.rewards.base import BaseReward
from offtrail.rewards.checking.probes import Probes
from offtrail.rewards.learned import LearnedReward, contained

MOST_UPDATES = 150
Build = Callable[[int], BaseReward]  # from a seed to a new reward that is neither normalised nor weighted


def _expect(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal but for float32's rounding, which depends on the size of a batch."""
    return bool(np.allclose(a, b, rtol=1e-2, atol=1e-3 * np.abs(b).max()))


def same_state(a: Any, b: Any) -> bool:
    """Whether two `state_dict`s are equal."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same_state(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same_state, a, b))
    return bool(np.array_equal(a, b, equal_nan=True) if isinstance(a, torch.Tensor | np.ndarray) else a == b)


def _run(reward: BaseReward, probes: Probes, packed: Step, size: int = 0, sync: bool = False) -> np.ndarray:
    """The bonuses of `packed`, given `size` steps at a time or all at once."""
    size = size or len(packed.valid)
    chunks = (probes.samples(packed, slice(t, t + size)) for t in range(0, len(packed.valid), size))
    return np.concatenate([to_array(reward.compute(chunk, sync=sync)) for chunk in chunks])


def shapes(build: Build, probes: Probes) -> None:
    """gives a bonus shaped [time, env], also for one step of one env"""
    for packed in (probes.typical(), probes.random(1, 1), probes.random(3, 1), probes.random(1, 4)):
        bonus = build(0).compute(probes.samples(packed))
        _expect(
            bonus.shape == packed.valid.shape, f"Expected {packed.valid.shape}, but got {tuple(bonus.shape)}."
        )


def finiteness(build: Build, probes: Probes) -> None:
    """stays finite, also on constant observations and on episodes of one step"""
    cases = {
        "ordinary steps": (probes.typical(), -(-len(probes.typical().valid) // 3)),
        "a constant observation": (probes.walk(np.zeros((7, 2), int)), 3),
        "episodes of one step": (probes.random(3, 1, end_rate=1), 1),
    }
    for name, (packed, size) in cases.items():
        reward = build(0)
        _expect(
            np.isfinite(_run(reward, probes, packed, size, sync=True)).all(),
            f"A bonus is not finite on {name}.",
        )
        _expect(np.isfinite(list(reward.metrics.values())).all(), f"A loss is not finite on {name}.")


def chunks(build: Build, probes: Probes) -> None:
    """gives the same raw bonus step by step as in chunks"""
    packed = probes.typical()
    whole = _run(build(0), probes, packed)
    for size in (1, 7):
        _expect(
            _close(_run(build(0), probes, packed, size), whole),
            f"The bonus differs in chunks of {size}. Keep memories between calls, use no statistic of a "
            "whole batch, and train only in update().",
        )


def resets(build: Build, probes: Probes) -> None:
    """forgets an episode when it terminates, is truncated or is cut by end_episodes()"""
    time = np.arange(7)[:, None]
    first, second = probes.walk(time % 3 + [0, 3]), probes.walk(time % 5 + [0, 1])
    swapped = Step(*(field[:, ::-1] for field in second))
    for ending in ("terminateds", "truncateds", "end_episodes()"):
        flags = {} if ending.endswith(")") else {ending: np.broadcast_to(time[1:] == 6, (6, 2))}
        bonuses = []
        for following in (second, swapped):  # once forgotten, it cannot matter which env had which episode
            reward = build(0)
            _run(reward, probes, first._replace(**flags))
            if not flags:
                reward.end_episodes()
            bonuses.append(_run(reward, probes, following))
        _expect(_close(bonuses[0], bonuses[1][:, ::-1]), f"An env's memory outlives {ending}.")


def fillers(build: Build, probes: Probes) -> None:
    """pays 0 for rows that are not valid, and does not remember them"""
    packed, junk = probes.random(12), probes.random(2, end_rate=0)
    junk.valid[:] = False
    padded = Step(
        *(np.concatenate([real[:5], filler, real[5:]]) for real, filler in zip(packed, junk, strict=True))
    )
    bonus = _run(build(0), probes, padded)
    _expect(not bonus[5:7].any(), "A filler row earns a bonus.")
    _expect(
        _close(np.delete(bonus, [5, 6], 0), _run(build(0), probes, packed)),
        "Filler rows change later bonuses. Pass over the rows where samples['valid'] is false.",
    )


def inputs(build: Build, probes: Probes) -> None:
    """leaves its input unchanged"""
    reward, samples = build(0), probes.samples(probes.typical())
    if reward._overrides("compute"):  # the adapter's copy of the samples would hide a change
        adapter: Any = reward._adapter
        batch = adapter.batch = reward._stream.read(samples)
        given = [vars(samples), own := adapter.samples(batch)]
        compute = partial(adapter.call, "compute", own)
    else:
        batch = reward._stream.read(samples)
        given = [vars(samples), [batch.observations.table.rows, batch.actions, batch.rewards]]
        compute = partial(reward.compute, batch)
    before = snapshot(given)
    compute()
    _expect(same_state(before, snapshot(given)), "The samples were written to. Copy them first.")


def seeding(build: Build, probes: Probes) -> None:
    """gives one result for one seed, and leaves the global random generators alone"""
    packed, runs = probes.random(12), []
    for _ in range(2):
        reward = build(0)
        before = snapshot([torch.get_rng_state(), np.random.get_state(), random.getstate()])
        runs.append(_run(reward, probes, packed, 4, sync=True))
        after = snapshot([torch.get_rng_state(), np.random.get_state(), random.getstate()])
        _expect(same_state(before, after), "It draws from a global generator. Use self.rng.")
    repeats = np.array_equal(runs[0], runs[1]) if reward.device.type == "cpu" else _close(*runs)
    _expect(repeats, "Two rewards with one seed differ. Draw from self.rng only.")


def saving_and_loading(build: Build, probes: Probes) -> None:
    """goes on exactly after a save and load in mid-episode"""
    packed, reward, copy = probes.random(18, end_rate=0.05), build(0), build(1)
    _run(reward, probes, Step(*(field[:10] for field in packed)), 5, sync=True)
    state, rest = reward.state_dict(), Step(*(field[10:] for field in packed))
    expected = _run(reward, probes, rest, 3, sync=True)
    torch.save(state, file := io.BytesIO())
    copy.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    found = _run(copy, probes, rest, 3, sync=True)
    _expect(
        np.array_equal(found, expected) if reward.device.type == "cpu" else _close(found, expected),
        "A loaded copy gives other bonuses. Hold all state in attributes that are tensors, arrays or plain "
        "data, or have state_dict and load_state_dict.",
    )


def replay(build: Build, probes: Probes) -> None:
    """trains on replayed steps, and scores them in any order without changing"""
    reward, packed = build(0), probes.random(8)
    _run(reward, probes, packed, sync=True)
    order = probes.rng.permutation(packed.valid.size)
    shuffled = probes.samples(Step(*(field.reshape(-1, *field.shape[2:])[order][None] for field in packed)))
    reward.update(shuffled)
    state = reward.state_dict()
    in_order, replayed = (
        to_array(reward.refresh(samples)).ravel() for samples in (probes.samples(packed), shuffled)
    )
    fix = "Set episodic = True, or write rescore(batch) so that it only reads."
    _expect(same_state(state, reward.state_dict()), f"Scoring changes the reward. {fix}")
    _expect(_close(replayed, in_order[order]), f"Scores depend on the order of the steps. {fix}")


def novelty(build: Build, probes: Probes) -> None:
    """pays more for new states than for familiar ones"""
    reward, familiar = build(0), min(3, len(probes.states) // 2)
    for _ in range(24):
        path = probes.rng.integers(familiar, size=(17, 2))
        path[0] = path[-1] = 0
        _run(reward, probes, probes.walk(path), sync=True)
    fresh = np.arange(familiar, len(probes.states))[:8]
    path = np.stack([[0, *fresh], [0, *fresh % familiar]], 1)
    new, old = _run(reward, probes, probes.walk(path)).mean(0)
    _expect(
        new > old,
        f"New states earn {new:.3g} and known ones {old:.3g}. If that is meant, set seeks_novelty = False.",
    )


def learning(build: Build, probes: Probes) -> None:
    """trains its networks: their weights change and a loss falls"""
    reward = build(0)
    packed = probes.walk(np.arange(33)[:, None] % 6 + [0, 6])
    packed.actions[:] = packed.actions[np.arange(32) % 6]  # so that there is something to learn
    packed.truncateds[-1] = True
    learners = [part for part in reward._parts() if _networks(part)]
    before = [snapshot(_networks(part)) for part in learners]
    history: list[list[dict[str, float]]] = [[] for _ in learners]
    for _ in range(MOST_UPDATES):
        _run(reward, probes, packed, sync=True)
        for part, losses in zip(learners, history, strict=True):
            losses.append({name: loss for name, loss in part.metrics.items() if name.startswith("loss/")})
        if all(map(_falls, history)):
            break
    for part, weights, losses in zip(learners, before, history, strict=True):
        idle = [name for name, now in snapshot(_networks(part)).items() if same_state(now, weights[name])]
        # A handwritten update may leave a target network alone, and a loss of weight 0 its model.
        strict = (
            isinstance(part, LearnedReward)
            and not part._overrides("update")
            and all(part.loss_weights().values())
        )
        _expect(
            not idle or (len(idle) < len(weights) and not strict),
            f"Training leaves the weights of {type(part).__name__}.{' and '.join(idle)} as they were. "
            "See that lr is above 0 and that the loss reaches them, with no detach() or no_grad() between. "
            "If they are meant to stay, freeze them with requires_grad_(False).",
        )
        _expect(
            _falls(losses),
            f"No loss of {type(part).__name__} falls in {MOST_UPDATES} updates on the same 64 steps: "
            f"it goes from {losses[0]} to {losses[-1]}. Check its sign, its target and lr.",
        )


def _networks(reward: BaseReward) -> dict[str, list[torch.nn.Parameter]]:
    """The trainable parameters under each attribute that has any."""
    found = {}
    for name, value in vars(reward).items():
        owned = (x.parameters() if isinstance(x, torch.nn.Module) else [x] for x in contained([[value]]))
        found[name] = [x for group in owned for x in group if x.requires_grad]
    return {name: parameters for name, parameters in found.items() if parameters}


def _falls(losses: list[dict[str, float]]) -> bool:
    """Whether some loss is a tenth lower over the last five updates than over the first five."""
    if len(losses) < 10:
        return False
    first, last = (
        {name: np.mean([each.get(name, 0) for each in span]) for name in losses[-1]}
        for span in (losses[:5], losses[-5:])
    )
    return not first or any(last[name] <= first[name] - 0.1 * abs(first[name]) for name in first)


def applies(check: Callable[[Build, Probes], None], reward: BaseReward) -> bool:
    """Whether the check is one for this reward."""
    if check is learning:
        return any(map(_networks, reward._parts()))
    return check is not novelty or all(part.seeks_novelty for part in reward._parts())


CHECKS = (
    shapes, finiteness, chunks, resets, fillers, inputs, seeding, saving_and_loading, replay, novelty,
    learning,
)  # fmt: skip
