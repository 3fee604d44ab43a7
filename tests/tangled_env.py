"""An env whose state is hard to copy."""

import random
from collections import defaultdict, deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from search_envs import Corridor


class Bat:
    __slots__ = ("cave", "x")

    def __init__(self, cave, x):
        self.cave, self.x = cave, x

    def left(self):
        self.x -= 1

    def right(self):
        self.x += 1


@dataclass
class Cave:
    bats: list
    dice: random.Random


class Tangled(Corridor):
    """Keeps its state in every way that it can, and shows all of it."""

    limit = 1000

    def __init__(self):
        self.table = {i: [(i, j) for j in range(30)] for i in range(100)}
        self.walls, self.counts, self.recent = np.zeros((4, 4)), defaultdict(lambda: 1), deque(maxlen=3)
        total = 0

        def add(amount):
            nonlocal total
            total = 0 if amount is None else total + amount
            return total

        self.add = add

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.cave = Cave([], random.Random(seed))
        self.streams = [np.random.RandomState(seed), np.random.Generator(np.random.Philox(seed))]
        self.body = np.zeros(4)
        self.head, self.row, self.mode = self.body[::-2], self.walls[1], None
        self.walls[:], self.table[7][0] = 0, (7, 0)
        self.counts.clear(), self.recent.clear(), self.add(None), vars(self).pop("late", None)
        return super().reset()

    def move(self, action):
        bats = self.cave.bats
        bats.append(Bat(self.cave, self.cave.dice.random()))
        if self.mode:
            self.mode()
        self.mode = bats[len(bats) // 2].left if action else bats[0].right
        self.head += self.streams[0].normal()
        self.row += self.streams[1].random()
        self.counts[int(action)] += 1
        self.recent.append(self.add(int(action)))
        if self.t == 5:
            self.table[7][0], self.late = (int(action), 9), 3
        return 0

    def extra(self):
        bats = sum(bat.x * (bat.cave is self.cave) for bat in self.cave.bats)
        numbers = *self.body, self.walls.sum(), *self.counts.values(), *self.recent, *self.table[7][0]
        return bats + sum(numbers) + getattr(self, "late", 0)
