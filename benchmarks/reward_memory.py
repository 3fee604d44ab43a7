"""The most memory that each reward's tensors take on a device, with its defaults, in megabytes.

Rollouts are 24 steps of 48 floats, in episodes so long that every memory is full. It runs on the "meta"
device, which allocates nothing, and adds up the tensors that are alive. A GPU's allocator and libraries take
more on top. Takes about a minute and writes results/reward_memory.csv.
"""

import weakref
from typing import Any

import gymnasium as gym
import numpy as np
import tables
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import offtrail
from offtrail.rewards import METHODS
from offtrail.rewards.memories import Bank, Counts
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.sizes import episode_capacity

SPACES = offtrail.Spaces(gym.spaces.Box(-np.inf, np.inf, (48,)), gym.spaces.Box(-1, 1, (12,)))
STEPS = 24


class Peak(TorchDispatchMode):
    """Follows the bytes of the tensors that are made under it."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.most = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.untyped_storage() not in self.alive:
                self.alive[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
                self.most = max(self.most, sum(self.alive.values()))
        return result


def rollout(steps: int, num_envs: int) -> offtrail.Transitions:
    states, actions = (torch.empty(steps, num_envs, size, device="meta") for size in (48, 12))
    flags = torch.empty(steps, num_envs, dtype=torch.bool, device="meta")
    return offtrail.Transitions(states, actions, actions[..., 0], flags, flags, states)


def fill(reward: Any) -> None:
    """Make the memories as large as thousands of steps would, without taking them."""
    reward._stream.episodes.longest = num_steps = 2**30
    for value in vars(reward).values():
        for memory in value if isinstance(value, list) else [value]:
            if isinstance(memory, Bank):
                memory._used = num_steps
            elif isinstance(memory, Ring):
                memory._most = num_steps
            elif isinstance(memory, Counts) and torch.is_tensor(memory.keys):
                room = episode_capacity(memory.capacity, len(memory.keys), 16)
                memory.keys, memory.counts = (x.new_empty(len(x), room) for x in (memory.keys, memory.counts))


def megabytes(name: str, num_envs: int) -> tuple[int, int]:
    """What it keeps between rollouts, and its peak during one."""
    with Peak() as peak:
        reward = METHODS[name](SPACES, device="meta")
        reward.compute(rollout(1, num_envs))
        fill(reward)
        reward.compute(rollout(STEPS, num_envs))
    return round(sum(peak.alive.values()) / 1e6), round(peak.most / 1e6)


if __name__ == "__main__":
    rows = []
    for name in METHODS:
        row: dict[str, Any] = {"method": name}
        for num_envs in (4096, 16_384):
            row[f"kept_{num_envs}"], row[f"peak_{num_envs}"] = megabytes(name, num_envs)
        print(row, flush=True)
        rows.append(row)
    tables.write("reward_memory", rows)
