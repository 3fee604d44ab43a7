"""How each entry of a vector observation moves: its usual step, and whether it is noise or a clock."""

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.episode_sums import episode_sums
from offtrail.core.numeric import Array, Portable, arange, cast, like, maximum, namespace, where, zeros
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch

CLOCK_STEPS = 64  # a clock is recognised by this many steps from the start of each episode
LEAST_CHANGES = 64  # of an entry, before it can be judged to be noise
ACTION_BINS = 16  # more choices than this are grouped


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
        "open_lengths",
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
        times, earlier_signs = self._follow_episodes(batch, signs)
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
        """The entries that take the same course in every episode, or that move one way at every step."""
        times = maximum(self.times, 1)
        spread = self.squares - self.by_time.sum(0) ** 2 / maximum(self.times.sum(), 1)
        unexplained = self.squares - (self.by_time**2 / times[:, None]).sum(0)
        repeats = (unexplained < 1e-5 * spread) & (spread > 1e-9 * self.squares) & (self.times[0] >= 4)
        return repeats | ((abs(self.by_sign[0]) > 0.98 * self.steps) & (self.by_change[0] >= LEAST_CHANGES))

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

    def _follow_episodes(self, batch: Batch, signs: Array) -> tuple[Array, Array]:
        """Each transition's place in its episode [n], and the signs [n, size] of the transition before it."""
        valid, starts, join = batch.packed.valid, batch.spread(batch.starts), namespace(signs).concatenate
        if len(self.open_lengths) != batch.num_envs:
            self.open_lengths = zeros(batch.num_envs, signs)
            self.last_signs = zeros((1, batch.num_envs, signs.shape[1]), signs, "float32")
        ends = join([starts[1:], starts[:1] & False])
        lengths, self.open_lengths = episode_sums(valid, self.open_lengths * ~starts[0], ends)
        chain = join([self.last_signs, batch.spread(signs)])
        self.last_signs = chain[-1:] + 0
        return batch.gather(lengths) - 1, batch.gather(chain[:-1] * ~starts[..., None])

    def _regressors(self, actions: Array) -> Array:
        """[n, 1 + 2 features]: 1, then a Box's entries or one-hot choices, then their squares."""
        if len(self._choices):
            bins = actions * self._bins // like(self._choices, actions)
            actions = cast(bins[..., None] == arange(self._bins, bins), "float32").reshape(len(bins), -1)
        return namespace(actions).concatenate([actions[:, :1] * 0 + 1, actions, actions * actions], 1)
