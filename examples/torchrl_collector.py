"""A bonus in the rewards that TorchRL collects. Run it as `python examples/torchrl_collector.py [STEPS]`."""

import sys

import gymnasium as gym
import torch
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import GymWrapper, default_info_dict_reader

from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import RND

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

# TorchRL resets finished envs itself, so it wants Gymnasium's autoreset off.
envs = gym.make_vec("MountainCar-v0", 4, "sync", {"autoreset_mode": gym.vector.AutoresetMode.DISABLED})
env = GymWrapper(IntrinsicReward(envs, RND(envs, seed=0)), categorical_action_encoding=True)
parts = {key: Unbounded([4], dtype=torch.float64) for key in ("extrinsic_reward", "intrinsic_reward")}
env.set_info_dict_reader(default_info_dict_reader(spec=Composite(parts, shape=[4])))

collector = Collector(env, policy=None, frames_per_batch=1000, total_frames=STEPS)  # put your policy here
for batch in collector:  # ... and give the batch to your loss
    task, bonus, both = (
        batch["next", key].mean() for key in ("extrinsic_reward", "intrinsic_reward", "reward")
    )
    print(f"task {task:.3f} + bonus {bonus:.3f} = reward {both:.3f}")
collector.shutdown()
