"""Our methods pass `check_reward`, users' rewards work, and broken ones are caught."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
import typer
from reward_data import EVERY, GRIDS, VECTORS, build, changed, walk
from typer.testing import CliRunner

from offtrail.cli.check import check
from offtrail.rewards import ICM, RND, BaseReward, Count, check_reward, make, resolve_options
from offtrail.rewards.checker import run_checks
from offtrail.rewards.checking.checks import learning


@pytest.mark.parametrize("name", EVERY)
def test_our_methods_pass(name):
    assert len(check_reward(name)) == 10 + (name not in ("count", "re3", "frontier"))


def test_a_built_reward_passes_and_is_left_unused():
    reward = build("noveld", GRIDS) * build("count", GRIDS)
    check_reward(reward)
    assert reward.global_step == 0


class Handwritten(BaseReward):
    """Episodic counts, written with only `compute` and `update`, and an `__init__` of its own."""

    def __init__(self, envs, device="cpu", beta=1.0, power=0.5):
        super().__init__(envs, device, beta, 0.0, None, "none", "none")
        self.power, self.seen, self.updates = power, Counter(), 0

    def compute(self, samples, sync=True):
        super().compute(samples)
        raw = torch.zeros(samples["rewards"].shape)
        for t, env in samples.valid.nonzero().tolist():
            key = env, samples["next_observations"][t, env].numpy().tobytes()
            self.seen[key] += 1
            raw[t, env] = self.seen[key] ** -self.power
            if self.ends(samples)[t, env]:
                self.forget([env])
        if sync:
            self.update(samples)
        return self.scale(raw)

    def ends(self, samples):
        return samples["terminateds"] | samples["truncateds"]

    def forget(self, envs):
        self.seen = Counter({key: n for key, n in self.seen.items() if key[0] not in envs})

    def end_episodes(self, mask=None):
        super().end_episodes(mask)
        self.forget([key[0] for key in self.seen if mask is None or mask[key[0]]])

    def update(self, samples):
        self.updates += 1
        return torch.tensor(0.5)


def test_a_handwritten_reward_has_the_whole_interface(monkeypatch):
    check_reward(Handwritten)
    monkeypatch.setattr("reward_data.Handwritten", Handwritten, raising=False)
    assert resolve_options("reward_data:Handwritten", {}) == {"beta": 1.0, "power": 0.5}
    for expression in (
        "reward_data:Handwritten",
        "reward_data:Handwritten+rnd",
        "reward_data:Handwritten*rnd",
    ):
        reward = make(expression, VECTORS, seed=0, beta=0.5, power=1)
        bonus = reward.compute(walk())
        assert reward.episodic
        assert reward.metrics["loss/handwritten_total"] == 0.5
        assert 0 < reward.metrics["bonus/handwritten"] < 1
        assert getattr(reward, "terms", [reward])[0].updates == 1
        assert "+" in expression or torch.equal(reward.earned, bonus)
    with pytest.raises(ValueError, match="NaN"):
        Handwritten(VECTORS).compute(changed(walk(), rewards=np.full((12, 3), np.nan)))


def test_a_compute_that_has_no_sync_is_followed_by_an_update():
    class Bare(Handwritten):
        def compute(self, samples):
            return super().compute(samples, sync=False)

    reward = Bare(VECTORS)
    for sync in (True, False):
        reward.compute(walk(), sync)
    assert reward.updates == 1


def test_a_subclass_can_add_to_a_methods_compute():
    class Clipped(RND):
        def compute(self, samples, sync=True):
            return super().compute(samples, sync).clamp(min=0)

    clipped, plain = Clipped(VECTORS, seed=0), RND(VECTORS, seed=0)
    for seed in range(2):
        assert torch.equal(clipped.compute(walk(seed=seed)), plain.compute(walk(seed=seed)).clamp(min=0))


class Column(Count):
    def bonus(self, batch):
        return super().bonus(batch)[:, None]


class Infinite(Count):
    def bonus(self, batch):
        return 1 / torch.tensor(super().bonus(batch)).log()


class BatchWide(Count):
    def bonus(self, batch):
        return super().bonus(batch) / len(batch)


class IgnoresTruncation(Handwritten):
    def ends(self, samples):
        return samples["terminateds"]


class CountsFillers(Handwritten):
    def compute(self, samples, sync=True):
        return super().compute(type(samples)(samples, valid=torch.ones_like(samples.valid)), sync)


class Scribbles(Handwritten):
    def compute(self, samples, sync=True):
        samples["observations"] /= 255
        return super().compute(samples, sync)


class Noisy(Count):
    def bonus(self, batch):
        return super().bonus(batch) + 1e-6 * np.random.rand()


class Unsaved(Count):
    def build(self):
        super().build()
        self.counts = type("Opaque", (), {"visit": self.counts.visit, "look_up": self.counts.look_up})


class CountsReplays(Count):
    def rescore(self, batch):
        batch.starts = np.zeros(len(batch), bool)
        return self.bonus(batch)


class Homesick(Count):
    def bonus(self, batch):
        return 1 - super().bonus(batch)


BROKEN = {
    "shapes": Column, "finiteness": Infinite, "chunks": BatchWide, "resets": IgnoresTruncation,
    "fillers": CountsFillers, "inputs": Scribbles, "seeding": Noisy, "saving_and_loading": Unsaved,
    "replay": CountsReplays, "novelty": Homesick,
}  # fmt: skip


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_reward_is_caught(fault):
    with pytest.raises(AssertionError, match=f"- {fault}: "):
        check_reward(BROKEN[fault])


class Detached(ICM):
    def loss(self, batch):
        losses = super().loss(batch)
        return losses | {"forward": losses["forward"].detach()}


class Idle(Handwritten):
    """Its optimiser holds another network than the one that it trains."""

    def __init__(self, envs):
        super().__init__(envs)
        self.network = torch.nn.Linear(4, 1)
        self.optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)

    def update(self, samples):
        self.network(samples["observations"]).square().mean().backward()
        self.optimiser.step()


@pytest.mark.parametrize(
    ("reward", "options", "message"),
    [
        (RND, {"lr": 0}, "leaves the weights of RND.error"),
        (RND, {"lr": 1e-8}, "No loss of RND falls"),
        ("count*e3b", {"update_proportion": 0}, "leaves the weights of E3B"),
        (Detached, {}, "leaves the weights of Detached.forward_model as"),
        (Idle, {}, "leaves the weights of Idle.network"),
    ],
)
def test_a_network_that_does_not_learn_is_caught(reward, options, message, monkeypatch):
    monkeypatch.setattr("offtrail.rewards.checker.CHECKS", [learning])
    with pytest.raises(AssertionError, match=f"- learning: .*{message}"):
        check_reward(reward, **options)


def test_a_reward_can_say_that_it_seeks_no_novelty():
    outcomes = list(run_checks(type("Calm", (Homesick,), {"seeks_novelty": False})))
    assert [outcome.error for outcome in outcomes] == [None] * 9


def test_the_command_checks_a_users_module_on_an_env(tmp_path, monkeypatch):
    source = (
        "from offtrail.rewards import Count\nclass Flat(Count):\n  def bonus(self, b): return b.rewards * 0"
    )
    (tmp_path / "flat_reward.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    app = typer.Typer()
    app.command()(check)
    passed = CliRunner().invoke(app, ["noveld", "--env", "CartPole-v1"])
    assert (passed.exit_code, passed.output.count("ok  ")) == (0, 11)
    failed = CliRunner().invoke(app, ["flat_reward:Flat"])
    assert failed.exit_code == 1
    assert "FAIL  novelty" in failed.output
