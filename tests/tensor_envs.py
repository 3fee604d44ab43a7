"""Vector envs whose state is tensors on any device, as in GPU simulators."""

import gymnasium as gym
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from toy_envs import Counting


class TensorCounting:
    """`Counting` envs that write every result into the same buffers, and read no value back.

    `last` is the key under which a same-step env gives its last observations; None gives none.
    """

    single_observation_space, single_action_space = Counting.observation_space, Counting.action_space

    def __init__(self, mode=AutoresetMode.SAME_STEP, lengths=(3, 5), last=None, device="cpu", declared=True):
        self.mode, self.last, self.num_envs = mode, last, len(lengths)
        self.metadata = {"autoreset_mode": mode} if declared else {}
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.lengths = torch.tensor(lengths, device=device)
        self.state = torch.full((self.num_envs, 2), -1.0, device=device)
        self.rewards = torch.zeros(self.num_envs, device=device)
        self.terminateds, self.truncateds = torch.zeros(2, self.num_envs, dtype=torch.bool, device=device)

    def restart(self, mask):
        self.state[:, 0] += mask
        self.state[:, 1] *= ~mask

    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask", torch.ones_like(self.terminateds))
        if options and "env_idx" in options:
            mask = ~mask
            mask[options["env_idx"]] = True
        self.restart(mask)
        return self.state, {}

    def step(self, actions):
        self.state[:, 1] += 1
        if self.mode is AutoresetMode.NEXT_STEP:
            self.restart(self.terminateds | self.truncateds)
        ends, odd = self.state[:, 1] == self.lengths, self.state[:, 0] % 2 == 1
        self.rewards.copy_(self.state[:, 1])
        self.terminateds.copy_(ends & ~odd)
        self.truncateds.copy_(ends & odd)
        info = {self.last: self.state.clone()} if self.last else {}
        if self.mode is AutoresetMode.SAME_STEP:
            self.restart(ends)
        return self.state, self.rewards, self.terminateds, self.truncateds, info


class TensorVector(TensorCounting, gym.vector.VectorEnv):
    pass


class TensorBatch(TensorCounting, gym.Env):
    """Many envs in one `gymnasium.Env`, as in Isaac Lab."""


class ManiSkillEnv(TensorBatch):
    """As ManiSkill 3's env from `gym.make`: it leaves resets to its caller, and does not say so."""

    def __init__(self, lengths=(3, 5)):
        super().__init__(AutoresetMode.DISABLED, lengths, declared=False)

    @property
    def elapsed_steps(self):
        return self.state[:, 1].int()


class ManiSkillVectorEnv(gym.vector.VectorEnv):
    """As ManiSkill's: it declares same-step autoreset, also for the env inside, even if it never resets."""

    def __init__(self, env, auto_reset=True):
        self._env, self.auto_reset, self.num_envs, self.metadata = env, auto_reset, env.num_envs, env.metadata
        self.single_observation_space = env.single_observation_space
        self.single_action_space = env.single_action_space
        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP

    @property
    def unwrapped(self):
        return self._env

    def reset(self, *, seed=None, options=()):
        return self._env.reset(options=dict(options))

    def step(self, actions):
        state, rewards, terminateds, truncateds, info = self._env.step(actions)
        if self.auto_reset and (ends := terminateds | truncateds).any():
            info = {"final_observation": state.clone()}
            self._env.restart(ends)
        return state, rewards, terminateds, truncateds, info


def without_last_observations(rows):
    """What `truth` becomes when each episode's last successor is the observation acted in."""
    return [(*row[:5], row[0] if row[3] or row[4] else row[5], row[6]) for row in rows]
