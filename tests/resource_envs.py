"""Envs that hold state, files, processes or a device. Worker processes can import them."""

import enum
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np

Item = enum.Enum("Item", "KEY")


class Walk(gym.Env):
    """Episodes of five steps. With a folder, each env has a file there that `close` renames."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Discrete(2)
    level = t = taken = 0

    def __init__(self, folder=None, fault=None, render_mode=None):
        self.file, self.fault, self.render_mode = (
            folder and Path(folder, f"{uuid.uuid4()}.open"),
            fault,
            render_mode,
        )
        if self.file:
            self.file.touch()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.level = 0, self.draw()
        if self.file:
            with self.file.with_name("levels").open("a") as levels:
                levels.write(f"{self.level}\n")
        return np.float32([0, self.level]), {}

    def draw(self):
        return self.np_random.random()

    def step(self, action):
        self.t, self.taken = self.t + 1, self.taken + 1
        if self.taken == 40 and self.fault:
            FAULTS[self.fault]()
        return np.float32([self.t / 5, self.level]), float(action), self.t == 5, False, {}

    def close(self):
        if self.file:
            self.file.rename(self.file.with_suffix(".closed"))


def _signalled():
    signal.raise_signal(signal.SIGTERM)
    raise BrokenPipeError("the simulator has gone")


def _stall():
    print("stalled", file=sys.stderr, flush=True)
    time.sleep(600)


FAULTS = {"raise": lambda: 1 / 0, "exit": lambda: sys.exit(7), "signalled": _signalled, "stall": _stall}


class Saved(Walk):
    """Leaves its generator out of a state that holds values of many types."""

    def state_dict(self):
        bag = {"seen": {self.t}, "item": Item.KEY, "unread": b"", "counts": defaultdict(lambda: 1)}
        return {"t": self.t, "level": self.level, "bag": bag}

    def load_state_dict(self, state):
        vars(self).update(state)
        assert self.bag == {"seen": {self.t}, "item": Item.KEY, "unread": b"", "counts": {}}
        assert self.bag["counts"]["new"] == 1


class OldStyle(Saved):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.RandomState(seed)
        return super().reset()


class OwnGenerator(Saved):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.draw = np.random.default_rng(seed).random
        return super().reset()


class Unsaveable(Saved):
    def state_dict(self):
        return super().state_dict() | {"handle": sys.stdout if self.taken else None}


class SavedVector(gym.vector.SyncVectorEnv):
    def __init__(self, folder=None):
        super().__init__([lambda: Saved(folder)] * 4, autoreset_mode="SameStep")

    def state_dict(self):
        return [(env.state_dict(), env.np_random) for env in self.envs]

    def load_state_dict(self, state):
        for env, (own, env.np_random) in zip(self.envs, state, strict=True):
            env.load_state_dict(own)


class Parent(Walk):
    """Starts a program and a fork, ends both by SIGTERM, and reports how they ended."""

    def reset(self, **keywords):
        program = subprocess.Popen(["sleep", "20"])
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        fork.start()
        fork.terminate()
        program.terminate()
        fork.join()
        return super().reset(**keywords)[0], {"endings": np.array([program.wait(), fork.exitcode])}


class Device(Walk):
    """One may be open in a process. It opens in its constructor or, if `lazy`, in its first reset."""

    holder = None

    def __init__(self, lazy=False):
        super().__init__()
        if not lazy:
            self.open()

    def open(self):
        if Device.holder not in (None, self):
            raise OSError("Device or resource busy")
        Device.holder = self

    def reset(self, **keywords):
        self.open()
        return super().reset(**keywords)

    def close(self):
        if Device.holder is self:
            Device.holder = None


class Port(Walk):
    """One may be open on the whole machine."""

    def __init__(self, lock):
        super().__init__()
        self.lock = Path(lock)
        self.lock.touch(exist_ok=False)

    def close(self):
        self.lock.unlink()


class CrashingRenderer(Walk):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def render(self):
        os.kill(os.getpid(), signal.SIGKILL)


for cls in (Walk, Saved, Device, Port, CrashingRenderer):
    gym.register(f"Resource{cls.__name__}-v0", cls)
