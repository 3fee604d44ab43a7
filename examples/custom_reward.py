"""Your own reward, checked and then used. Run it as `python examples/custom_reward.py [STEPS] [ENV]`."""

import sys

import torch
from torch import nn

import offtrail
from offtrail.rewards import Batch, LearnedReward, check_reward


class Bottleneck(LearnedReward):
    """The reconstruction error of a narrow autoencoder on a state's random features.

    The base class checks the input, runs the minibatches and the optimiser, normalises, weighs and saves.
    """

    obs_norm_type = "rms"

    def build(self) -> None:
        self.features = self.make_encoder(frozen=True)
        self.autoencoder = nn.Sequential(
            nn.Linear(self.latent_dim, 16), nn.ReLU(), nn.Linear(16, self.latent_dim)
        )

    def bonus(self, batch: Batch) -> torch.Tensor:
        features = self.features(batch.next_observations)
        return (self.autoencoder(features) - features).square().mean(-1)

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        return {"reconstruction": self.bonus(batch)}


print("passed:", ", ".join(check_reward(Bottleneck)))
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
env = sys.argv[2] if len(sys.argv) > 2 else "MiniGrid-DoorKey-6x6-v0"
run = offtrail.train(env, bonus=Bottleneck, steps=steps, until_success=0.95)
print(f"success rate {run.success_rate:.2f} after {run.steps} steps")
