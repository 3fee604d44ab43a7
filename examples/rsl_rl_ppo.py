"""rsl_rl's PPO with a bonus, on tensors that stay on their device.

Run it as `python examples/rsl_rl_ppo.py [STEPS]`. With Isaac Lab, wrap its `RslRlVecEnvWrapper` the same way.
"""

import sys

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from offtrail.integrations.rsl_rl import RslIntrinsicReward, spaces_of
from offtrail.rewards import Frontier

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Corridor(VecEnv):
    """The goal is 20 full strides away, and an episode has 32. Random actions do not get there."""

    num_envs, num_actions, max_episode_length, device, cfg = 64, 1, 32, DEVICE, None

    def __init__(self):
        self.position = torch.zeros(self.num_envs, 1, device=DEVICE)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=DEVICE)

    def get_observations(self):
        return TensorDict({"policy": self.position}, [self.num_envs])

    def step(self, actions):
        position, lengths = (
            (self.position + actions.clamp(-1, 1) / 20).clamp(min=0),
            self.episode_length_buf + 1,
        )
        reached = position[:, 0] >= 1
        time_outs = (lengths >= self.max_episode_length) & ~reached
        dones = reached | time_outs
        self.position, self.episode_length_buf = position * ~dones[:, None], lengths * ~dones
        return self.get_observations(), reached.float(), dones, {"time_outs": time_outs}


torch.manual_seed(0)
env = Corridor()
env = RslIntrinsicReward(env, Frontier(spaces_of(env, "policy"), device=env.device, seed=0))

network = {"class_name": "MLPModel", "hidden_dims": [32, 32]}
config = {
    "num_steps_per_env": 32,
    "save_interval": 1000,
    "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
    "algorithm": {"class_name": "PPO", "num_learning_epochs": 2},
    "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": network,
}
runner = OnPolicyRunner(env, config, device=DEVICE)  # give log_dir= to log the task's return and the bonus
runner.learn(STEPS // (32 * env.num_envs), init_at_random_ep_len=True)

env.freeze()
policy = runner.get_inference_policy()
with torch.inference_mode():
    for _ in range(2 * env.max_episode_length):
        *_, extras = env.step(policy(env.get_observations()))
print(f"mean return {extras['log']['Bonus/task_return']:.2f}")
