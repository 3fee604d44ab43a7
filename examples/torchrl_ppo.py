"""TorchRL's PPO with a bonus as a transform. Run it as `python examples/torchrl_ppo.py [STEPS] [ENV]`."""

import sys

import gymnasium as gym
import torch
from tensordict.nn import InteractionType, TensorDictModule
from torchrl.envs import GymWrapper, RewardSum
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from offtrail.integrations.torchrl import IntrinsicRewardTransform, spaces_of
from offtrail.rewards import Frontier

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
ENV = sys.argv[2] if len(sys.argv) > 2 else "Acrobot-v1"
ENVS, ROLLOUT = 32, 64

torch.manual_seed(0)
# TorchRL resets finished envs itself, so it wants Gymnasium's autoreset off.
envs = gym.make_vec(ENV, ENVS, "sync", {"autoreset_mode": gym.vector.AutoresetMode.DISABLED})
env = GymWrapper(envs, categorical_action_encoding=True).append_transform(RewardSum())  # the task's return
env = env.append_transform(IntrinsicRewardTransform(env, Frontier(spaces_of(env), seed=0)))

width, choices = envs.single_observation_space.shape[0], int(envs.single_action_space.n)
logits = TensorDictModule(MLP(width, choices, num_cells=[64, 64]), ["observation"], ["logits"])
actor = ProbabilisticActor(
    logits,
    ["logits"],
    distribution_class=torch.distributions.Categorical,
    default_interaction_type=InteractionType.RANDOM,
    return_log_prob=True,
)
critic = ValueOperator(MLP(width, 1, num_cells=[64, 64]), ["observation"])
advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
loss = ClipPPOLoss(actor, critic)
optimiser = torch.optim.Adam(loss.parameters(), lr=1e-3)

current = env.reset(seed=0)
for step in range(ENVS * ROLLOUT, STEPS + 1, ENVS * ROLLOUT):
    rollout = []
    with torch.no_grad():
        for _ in range(ROLLOUT):
            transition, current = env.step_and_maybe_reset(actor(current))
            rollout.append(transition)
        batch = advantages(torch.stack(rollout, 1)).reshape(-1)
    for _ in range(4):
        for chosen in torch.randperm(len(batch)).split(512):
            losses = loss(batch[chosen])
            optimiser.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimiser.step()
    returns = batch["next", "episode_reward"][batch["next", "done"]]
    print(f"steps {step}  mean return {returns.mean():.2f}")
