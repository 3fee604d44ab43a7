"""Helpers for the tests of the wrappers."""

import sys

import gymnasium as gym
import numpy as np
from toy_envs import Counting

from offtrail import Spaces, Transitions
from offtrail.core.arrays import leaves_of
from offtrail.rewards import METHODS, BaseReward

COUNTING = Spaces(Counting.observation_space, Counting.action_space)
FORK = "fork" if sys.platform == "linux" else None  # where it is safe, it saves importing everything again
MODES = list(gym.vector.AutoresetMode)


class Spy(BaseReward):
    """Pays 100 plus the step reached, unscaled, and notes what it is shown."""

    beta = 1.0
    rwd_norm_type = "none"

    def build(self):
        self.seen, self.trained = [], []

    def bonus(self, batch):
        unpack = self.reader.observations.unpack
        before, after = (
            leaves_of(unpack(each.rows))[0] for each in (batch.observations, batch.next_observations)
        )
        flags = (field[batch.packed.valid] for field in (batch.packed.terminateds, batch.packed.truncateds))
        columns = batch.env, before, batch.actions[:, 0], batch.rewards, *flags, after, batch.starts
        self.seen += zip(*(column.tolist() for column in columns), strict=True)
        return 100.0 + after[:, 1]

    def update(self, samples):
        self.trained.append(int(samples.valid.sum()))

    def of(self, env):
        return [row[1:] for row in self.seen if row[0] == env]


def truth(length, steps):
    """What `Spy.of` should hold for a `Counting` env that is always given action 1."""
    rows = []
    for step in range(steps):
        episode, t = divmod(step, length)
        end, odd = t + 1 == length, episode % 2 == 1
        rows.append(([episode, t], 1, t + 1, end and not odd, end and odd, [episode, t + 1], t == 0))
    return rows


def stream(lengths, steps):
    """The same experience as `Transitions` [steps, env]."""
    table = np.array([truth(length, steps) for length in lengths], object).T
    return Transitions(*(np.array(column.tolist()) for column in table[:6]))


def counting_envs(mode, lengths=(3, 5), kind=gym.vector.SyncVectorEnv, **options):
    return kind([lambda n=n: Counting(n) for n in lengths], autoreset_mode=mode, **options)


def play(envs, steps):
    """The results of `steps` steps with action 1, resetting by mask where the env does not."""
    results = []
    for _ in range(steps):
        results.append(envs.step(np.ones(envs.num_envs, int)))
        ends = results[-1][2] | results[-1][3]
        if envs.autoreset_mode is gym.vector.AutoresetMode.DISABLED and ends.any():
            envs.reset(options={"reset_mask": ends})
    return results


def unscaled(name):
    return METHODS[name](COUNTING, seed=0, beta=1.0, rwd_norm_type="none")


def direct(name, lengths, steps, rollout):
    """The raw bonuses from plain calls of `compute`, which trains after each rollout."""
    bonus, fields = unscaled(name), vars(stream(lengths, steps))
    del fields["valid"]
    rollouts = [{key: x[t : t + rollout] for key, x in fields.items()} for t in range(0, steps, rollout)]
    return np.concatenate([bonus.compute(samples) for samples in rollouts])
