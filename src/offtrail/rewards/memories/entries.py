"""How each entry of a vector observation moves: its usual step, and whether it is noise or a clock."""

from typing import Any

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.episode_sums import episode_sums
from offtrail.core.numeric import Array, Portable, arange, cast, like, maximum, namespace, where, zeros
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch

CLOCK_STEPS = 64  # a clock is recognised by this many steps from the start of each episode
LEAST_CHANGES = 64  # of an entry, before it can be judged to be noise
ACTION_BINS = 16  # more choices than this are grouped
LEAST_EXPLAINED = 0.01  # the share of the variance of an entry's pace that an action must explain to set it
BEYOND_CHANCE = 30  # ... and that share times the number of steps


class Paces(Portable):
    """Whether actions set how fast each entry moves, from the differences d of its successive changes.

    A speed that an action sets or adds to, at once or a step later, makes d correlate with a feature f of
    that action. A clock's d does not, even if its ticks are uneven.

    Attributes:
        features: The sums of each f and of its square. The first f is 1.
        products: The sums of f d.
        squares: The sum of d^2.
        last: Each env's last change and action features.
    """

    saved = state_keys("features", "products", "squares", "last")

    def __init__(self, size: int, features: int) -> None:
        self.features, self.products = np.zeros((2, 2 * features)), np.zeros((2 * features, size))
        self.squares, self.last = np.zeros(size), np.zeros((1, 0, size + features), np.float32)

    def update(self, batch: Batch, changes: Array, features: Array) -> None:
        """Take in each transition's `changes` [n, size] and action `features`, all zeros for a filler."""
        self.follow(changes)
        xp, size = namespace(changes), changes.shape[1]
        earlier, self.last = _shifted(batch, xp.concatenate([changes, features], 1), self.last)
        paired = features[:, :1] * earlier[:, size : size + 1]
        f = xp.concatenate([features, earlier[:, size:]], 1) * paired
        f, d = cast(f, "float64"), cast((changes - earlier[:, :size]) * paired, "float64")
        self.features = self.features + xp.stack([f.sum(0), (f * f).sum(0)])
        self.products, self.squares = self.products + f.T @ d, self.squares + (d * d).sum(0)

    @property
    def steered(self) -> Array:
        count = maximum(self.features[0, :1], 1)
        (f, ff), fd, dd = self.features[..., None] / count, self.products / count, self.squares / count
        variances = (ff - f**2 + 1e-9 * ff) * (dd - fd[0] ** 2 + 1e-9 * dd)
        least = maximum(BEYOND_CHANCE / count, LEAST_EXPLAINED)
        return ((fd - f * fd[0]) ** 2 > least * variances).any(0)


class EntryStatistics(Portable):
    """Sums over a lifetime of transitions (x, a, y), for each of `size` entries.

    Attributes:
        origin: The first observation. Values are taken from it, so that large offsets cost no precision.
        sums: The sums of |y - x|, (y - x)^2, x + y and x^2 + y^2 where the entry changed, and of the
            product of the signs of successive changes.
        by_change: The sums of 1, of each feature of the action, and of its square, where the entry changed.
        by_sign: The same, each times the sign of the change.
        by_time: The sums of y at each of an episode's first steps, of which there were `times`.
        squares: The sum of y^2 over all of those.
    """

    saved = state_keys(
        "origin", "steps", "sums", "by_change", "by_sign", "by_time", "times", "squares", "last_signs",
        "open_lengths", "paces",
    )  # fmt: skip

    def __init__(self, size: int, actions: ActionCodec) -> None:
        self._choices = np.array(actions.sizes, np.int64)
        self._bins = min(ACTION_BINS, max(actions.sizes, default=1))
        self._features = actions.width * self._bins
        self.origin, self.steps = np.zeros((0, size), np.float32), np.zeros(1)
        self.sums, self.squares = np.zeros((5, size)), np.zeros(size)
        self.by_change, self.by_sign = np.zeros((2, 1 + 2 * self._features, size))
        self.by_time, self.times = np.zeros((CLOCK_STEPS, size)), np.zeros(CLOCK_STEPS)
        self.last_signs, self.open_lengths = np.zeros((1, 0, size), np.float32), np.zeros(0)
        self.paces = Paces(size, 1 + 2 * self._features)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        fresh = Paces(len(self.squares), 1 + 2 * self._features)
        super().load_state_dict({"paces": fresh.state_dict()} | state)

    def update(self, batch: Batch, values: Array) -> None:
        """Take in new experience. `values` are the float32 entries of each row of its table."""
        self.follow(values)
        xp, real = namespace(values), batch.gather(batch.packed.valid)[:, None]
        if not len(self.origin):
            self.origin = values[batch.observations.index[cast(real[:, 0], "int32").argmax()[None]]]
        values = values - self.origin
        x, y = (
            where(real, values[states.index], 0) for states in (batch.observations, batch.next_observations)
        )
        change = y - x
        signs = xp.sign(change)
        changed = xp.abs(signs)
        times = self._times(batch, signs)
        earlier_signs, self.last_signs = _shifted(batch, signs, self.last_signs)
        terms = (
            signs * change,
            change * change,
            changed * (x + y),
            changed * (x * x + y * y),
            signs * earlier_signs,
        )
        self.steps = self.steps + real.sum()
        self.sums = self.sums + xp.stack([term.sum(0) for term in terms])
        regressors = self._regressors(batch.actions).T
        self.paces.update(batch, change, regressors.T * real)
        self.by_change, self.by_sign = (
            self.by_change + regressors @ changed,
            self.by_sign + regressors @ signs,
        )
        at_time, y = cast((times[:, None] == arange(CLOCK_STEPS, y)) & real, "float64"), cast(y, "float64")
        self.by_time, self.times = self.by_time + at_time.T @ y, self.times + at_time.sum(0)
        self.squares = self.squares + at_time.sum(1) @ (y * y)

    @property
    def step_sizes(self) -> Array:
        """The mean size of each entry's changes, or 0 if it has had none."""
        return self.sums[0] / self._changes

    @property
    def clocks(self) -> Array:
        """Those that take the same course in every episode, or move one way at a pace of their own."""
        times = maximum(self.times, 1)
        spread = self.squares - self.by_time.sum(0) ** 2 / maximum(self.times.sum(), 1)
        unexplained = self.squares - (self.by_time**2 / times[:, None]).sum(0)
        repeats = (unexplained < 1e-5 * spread) & (spread > 1e-9 * self.squares) & (self.times[0] >= 4)
        one_way = (abs(self.by_sign[0]) > 0.98 * self.steps) & (self.by_change[0] >= LEAST_CHANGES)
        return repeats | (one_way & ~self.paces.steered)

    @property
    def noise(self) -> Array:
        """The restless entries whose direction follows neither the action nor their last change.

        Restless entries change at nearly half of the steps, or jump to values unrelated to the last. That
        spares a position whose direction depends on a heading, and a flag that is seldom switched.
        """
        changes = self._changes
        _, squared_change, first, second, momentum = self.sums / changes
        means, squares = (self.by_change[1:] / changes).reshape(2, self._features, -1)
        covariances = (self.by_sign[1 : 1 + self._features] - means * self.by_sign[0]) / changes
        steered = (covariances**2 > 0.05 * (squares - means**2) + 1e-9 * squares).any(0)
        variance = second / 2 - (first / 2) ** 2
        jumps = abs(squared_change - 2 * variance) < variance  # a correlation of x and y within 0.5 of 0
        restless = (changes > 0.4 * self.steps) | jumps
        return (changes >= LEAST_CHANGES) & ~steered & (momentum < 0.2) & restless

    @property
    def _changes(self) -> Array:
        return maximum(self.by_change[0], 1)

    def _times(self, batch: Batch, values: Array) -> Array:
        """Each transition's place in its episode [n]."""
        valid, starts = batch.packed.valid, batch.spread(batch.starts)
        if len(self.open_lengths) != batch.num_envs:
            self.open_lengths = zeros(batch.num_envs, values)
        ends = namespace(values).concatenate([starts[1:], starts[:1] & False])
        lengths, self.open_lengths = episode_sums(valid, self.open_lengths * ~starts[0], ends)
        return batch.gather(lengths) - 1

    def _regressors(self, actions: Array) -> Array:
        """[n, 1 + 2 features]: 1, then a Box's entries or one-hot choices, then their squares."""
        if len(self._choices):
            bins = actions * self._bins // like(self._choices, actions)
            actions = cast(bins[..., None] == arange(self._bins, bins), "float32").reshape(len(bins), -1)
        return namespace(actions).concatenate([actions[:, :1] * 0 + 1, actions, actions * actions], 1)


def _shifted(batch: Batch, values: Array, last: Array) -> tuple[Array, Array]:
    """The values [n, k] of the transitions before (zeros at a start), and the next `last` [1, env, k]."""
    if last.shape[1] != batch.num_envs:
        last = zeros((1, batch.num_envs, values.shape[1]), values, "float32")
    chain = namespace(values).concatenate([last, batch.spread(values)])
    return batch.gather(chain[:-1] * ~batch.spread(batch.starts)[..., None]), chain[-1:] + 0
