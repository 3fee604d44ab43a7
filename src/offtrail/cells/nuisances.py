"""The one test of which entries of an observation are clocks or noise.

It needs only running sums, of arrays or tensors. The bonus adds every step of training to them, and
automatic cells a few hundred steps of random play.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from offtrail.cells.base import Sample
from offtrail.core.episode_sums import episode_sums
from offtrail.core.numeric import (
    Array,
    Portable,
    add_at,
    arange,
    cast,
    like,
    maximum,
    namespace,
    where,
    zeros,
)
from offtrail.core.state import state_keys
from offtrail.kernels.hashing import distinct, hash_rows

CLOCK_EPISODES = 4  # a clock's course is compared over at least so many
LEAST_CHANGES = 64  # of an entry, before they are judged
ACTION_BINS = 16  # more choices than this are grouped
CONTEXTS = 509  # pairs of a label and an action are hashed into this many


class EntryStatistics(Portable):
    """Sums over transitions (x, a, y), for each entry. f are features of an action, of which the first is 1.

    Args:
        labels: Marks the entries whose values have no order.
        choices: Of each entry of an action, or 0 for each number of a Box.
        horizon: How many first steps of each episode are compared, to find clocks.

    Attributes:
        origin: The first observation. Values are taken from it, so that large offsets cost no precision.
        sums: Of |y - x|, (y - x)^2, x + y and x^2 + y^2 where the entry changed, and of the product of
            the signs of successive changes.
        by_change: Of each f and its square, where the entry changed.
        by_sign: The same, times the sign of the change.
        pace_features: Of the features of two successive actions, and of their squares.
        by_pace: Of those features times d, the difference of the two changes, and last of d^2.
        by_time: Of y at each of an episode's first steps, of which there were `times`.
        squares: Of y^2 over all of those.
        by_context: How often a label changed to an even and to an odd one, for each label and action.
        last: Each env's last change and action features.
    """

    saved = state_keys(
        "origin", "steps", "sums", "by_change", "by_sign", "pace_features", "by_pace", "by_time", "times",
        "squares", "by_context", "last", "open_lengths",
    )  # fmt: skip

    def __init__(self, labels: np.ndarray, choices: Sequence[int], horizon: int = 64) -> None:
        size, self._labels, self._choices = len(labels), np.flatnonzero(labels), np.array(choices, np.int64)
        self._bins = min(ACTION_BINS, max(1, *choices))
        features = 1 + 2 * len(choices) * self._bins
        self.origin, self.steps = np.zeros((0, size), np.float32), np.zeros(1)
        self.sums, self.squares = np.zeros((5, size)), np.zeros(size)
        self.by_change, self.by_sign = np.zeros((2, features, size))
        self.pace_features, self.by_pace = np.zeros((2, 2 * features)), np.zeros((2 * features + 1, size))
        self.by_time, self.times = np.zeros((horizon, size)), np.zeros(horizon)
        self.by_context = np.zeros((len(self._labels), CONTEXTS + 1, 2))
        self.last, self.open_lengths = np.zeros((1, 0, size + features), np.float32), np.zeros(0)

    def update(self, x: Array, actions: Array, y: Array, starts: Array, valid: Array) -> None:
        """Take in steps [time, env, ...], of which some are `starts` of episodes and some not `valid`."""
        self.follow(x)
        real = valid.reshape(-1, 1)
        x, actions, y = (values.reshape(len(real), -1) for values in (x, actions, y))
        if not len(self.origin):
            self.origin = x[cast(real[:, 0], "int32").argmax()[None]]
        if len(self.open_lengths) != valid.shape[1]:
            self.open_lengths = zeros(valid.shape[1], x)
            self.last = zeros((1, valid.shape[1], self.last.shape[2]), x, "float32")
        x, y, f = (
            where(real, x - self.origin, 0),
            where(real, y - self.origin, 0),
            self._features(actions) * real,
        )
        self.steps = self.steps + real.sum()
        self._add_changes(x, f, y, self._add_paces(y - x, f, starts))
        self._add_times(cast(y, "float64"), starts, valid)
        if len(self._labels):
            self._add_labels(x, f, y)

    @property
    def step_sizes(self) -> Array:
        """The mean size of each entry's changes, or 0 if it has had none."""
        return self.sums[0] / maximum(self.by_change[0], 1)

    @property
    def clocks(self) -> Array:
        """Those that keep changing alike in every episode, or move one way at a pace of their own."""
        course = self.by_time / maximum(self.times, 1)[:, None]
        spread = self.squares - self.by_time.sum(0) ** 2 / maximum(self.times.sum(), 1)
        alike = (self.squares - (course * self.by_time).sum(0) < 1e-5 * spread) & (
            spread > 1e-9 * self.squares
        )
        compared = self.times[1:] >= CLOCK_EPISODES
        ticks = (abs(course[1:] - course[:-1]) > 1e-9 * abs(course[1:])) & compared[:, None]
        late = 3 * compared.cumsum(0) >= compared.sum()  # what only settles at the start is no clock
        one_way = (abs(self.by_sign[0]) > 0.98 * self.steps) & (self.sums[4] >= LEAST_CHANGES)
        return (alike & (ticks.sum(0) >= 2) & (ticks & late[:, None]).any(0)) | (one_way & ~self._paced)

    @property
    def noise(self) -> Array:
        """The restless entries that move both ways, and follow neither the action nor the last change.

        Restless entries change at nearly half of the steps, or jump to values unrelated to the last. That
        spares a position whose direction depends on a heading, and a flag that is seldom switched.
        """
        changes = maximum(self.by_change[0], 1)
        momentum, correlation = self.sums[4] / changes, self._correlation
        means, squares = (self.by_change[1:] / changes).reshape(2, -1, len(changes))
        covariances = (self.by_sign[1 : 1 + len(means)] - means * self.by_sign[0]) / changes
        steered = (covariances**2 > 0.05 * (squares - means**2) + 1e-9 * squares).any(0)
        restless = (changes > 0.4 * self.steps) | (abs(correlation) < 0.5)
        both_ways = abs(self.by_sign[0]) < 0.5 * changes
        noise = (changes >= LEAST_CHANGES) & restless & both_ways & ~steered & (momentum < 0.2)
        labels = like(self._labels, noise)
        noise[labels] &= ~self._predicted | (correlation[labels] < -0.99)  # of two labels, the other is next
        return noise

    @property
    def wanders(self) -> Array:
        """The entries that stay near their last value when they change."""
        return self._correlation >= 0.5

    @property
    def _correlation(self) -> Array:
        """Of x and y, where the entry changed."""
        _, squared_change, first, second, _ = self.sums / maximum(self.by_change[0], 1)
        return 1 - squared_change / (second - first**2 / 2 + 1e-38)

    @property
    def _paced(self) -> Array:
        """Whether an action, at once or a step later, explains more of d than chance does, and over 1%."""
        count = maximum(self.pace_features[0, :1], 1)
        (f, ff), fd, dd = self.pace_features[..., None] / count, self.by_pace[:-1] / count, self.by_pace[-1]
        variances = (ff - f**2 + 1e-9 * ff) * ((1 + 1e-9) * dd / count - fd[0] ** 2)
        return ((fd - f * fd[0]) ** 2 > maximum(30 / count, 0.01) * variances).any(0)

    @property
    def _predicted(self) -> Array:
        """Whether a label's changes from the same value, under the same action, agree well beyond chance."""

        def agreement(counts: Array) -> Array:
            totals = counts.sum(2)
            return (counts * (counts - 1)).sum((1, 2)) / maximum((totals * (totals - 1)).sum(1), 1)

        chance = agreement(self.by_context[:, :-1].sum(1)[:, None])
        return agreement(self.by_context[:, :-1]) - chance > 0.35 * (1 - chance)

    def _add_changes(self, x: Array, f: Array, y: Array, last_signs: Array) -> None:
        xp, change = namespace(x), y - x
        changed = xp.abs(signs := xp.sign(change))
        terms = (
            signs * change,
            change * change,
            changed * (x + y),
            changed * (x * x + y * y),
            signs * last_signs,
        )
        self.sums = self.sums + xp.stack([term.sum(0) for term in terms])
        self.by_change, self.by_sign = self.by_change + f.T @ changed, self.by_sign + f.T @ signs

    def _add_paces(self, change: Array, f: Array, starts: Array) -> Array:
        """Returns the signs of the changes before these, which are 0 at an episode's start."""
        xp, size = namespace(f), change.shape[1]
        chain = xp.concatenate([self.last, xp.concatenate([change, f], 1).reshape(*starts.shape, -1)])
        earlier, self.last = (chain[:-1] * ~starts[..., None]).reshape(len(f), -1), chain[-1:] + 0
        paired = f[:, :1] * earlier[:, size : size + 1]
        both = cast(xp.concatenate([f, earlier[:, size:]], 1) * paired, "float64")
        d = cast((change - earlier[:, :size]) * paired, "float64")
        self.pace_features = self.pace_features + xp.stack([both.sum(0), (both * both).sum(0)])
        self.by_pace = self.by_pace + xp.concatenate([both.T @ d, (d * d).sum(0)[None]])
        return xp.sign(earlier[:, :size])

    def _add_times(self, y: Array, starts: Array, valid: Array) -> None:
        ends = namespace(y).concatenate([starts[1:], starts[:1] & False])
        lengths, self.open_lengths = episode_sums(valid, self.open_lengths * ~starts[0], ends)
        at_time = cast((lengths * valid).reshape(-1, 1) == 1 + arange(len(self.times), y), "float64")
        self.by_time, self.times = self.by_time + at_time.T @ y, self.times + at_time.sum(0)
        self.squares = self.squares + at_time.sum(1) @ (y * y)

    def _add_labels(self, x: Array, f: Array, y: Array) -> None:
        """The last context takes the steps at which a label stays."""
        old, new = (cast(values[:, like(self._labels, x)], "int64") for values in (x, y))
        action = cast((f * arange(f.shape[1], f) ** 2).sum(1)[:, None], "int64") * bool(self._choices[0])
        context = where(old != new, (old * 37 + action) % CONTEXTS, CONTEXTS)
        places = 2 * (arange(len(self._labels), x) * (CONTEXTS + 1) + context) + new % 2
        add_at(self.by_context.reshape(-1), places.reshape(-1), 1.0)

    def _features(self, actions: Array) -> Array:
        """1, then a Box's entries or one-hot choices, then their squares."""
        if self._choices[0]:
            bins = actions * self._bins // like(self._choices, actions)
            actions = cast(bins[..., None] == arange(self._bins, bins), "float32").reshape(len(bins), -1)
        return namespace(actions).concatenate([actions[:, :1] * 0 + 1, actions, actions * actions], 1)


def find_nuisances(values: list[np.ndarray], samples: list[Sample], labels: np.ndarray) -> np.ndarray:
    """Which entries are noise and which are clocks [2, entries], given [steps + 1, entries] of each sample.

    Samples under one seed show more than sums can. What the seed alone moves takes the same course in them,
    like a clock. So any other entry that `wanders` is moved by the actions, in whatever way, and so is one
    that changes alike whenever an action is repeated in a state.
    """
    actions = np.concatenate([sample.actions for sample in samples])
    choices = ((actions.max(0) + 1) * (actions.dtype.kind != "f")).astype(int).tolist()
    starts = np.concatenate([np.arange(len(sample.actions)) == 0 for sample in samples])
    seed, count = Counter(sample.seed for sample in samples).most_common(1)[0]
    alike = np.concatenate(
        [[own.seed == seed or count < CLOCK_EPISODES] * len(own.actions) for own in samples]
    )
    states = np.concatenate([sample.rows[:-1] for sample in samples])
    first, inverse = distinct(hash_rows(np.concatenate([states, actions.view(np.uint8)], 1)))
    earliest = first[inverse]  # the first step with the same state and action

    def judge(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = (np.concatenate([own[at, entries] for own in values]) for at in (np.s_[:-1], np.s_[1:]))
        whole, seeded = (EntryStatistics(labels[entries], choices, max(map(len, values))) for _ in range(2))
        for sums, valid in ((whole, np.ones_like(alike)), (seeded, alike)):
            sums.update(*(column[:, None] for column in (x, actions, y, starts, valid)))
        again = (x != y)[earliest] & (earliest != np.arange(len(x)))[:, None]
        agreed = (again & (y == y[earliest])).sum(0)
        decided = (agreed >= 0.9 * again.sum(0)) & (4 * agreed >= whole.by_change[0])
        noise = whole.noise & ~whole.wanders & ~decided
        return noise, seeded.clocks & ~noise

    found = np.zeros((2, len(labels)), bool)
    varied = np.flatnonzero(np.any([(own[1:] != own[:-1]).any(0) for own in values], 0))
    for start in range(0, len(varied), 256):  # pictures have many
        found[:, varied[start : start + 256]] = judge(varied[start : start + 256])
    return found
