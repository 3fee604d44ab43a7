"""A bonus for PettingZoo's agents, through SuperSuit. Run it as `python examples/pettingzoo_ppo.py [STEPS]`.

SuperSuit makes each agent one env of a vector env. The agents share a policy and the bonus's networks, and
each has an episodic memory of its own.
"""

import sys

import supersuit
from pettingzoo.sisl import pursuit_v6
from stable_baselines3 import PPO

from offtrail.integrations.sb3 import LogBonus, VecIntrinsicReward
from offtrail.rewards import E3B

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000

agents = supersuit.pettingzoo_env_to_vec_env_v1(pursuit_v6.parallel_env(max_cycles=100))
venv = supersuit.concat_vec_envs_v1(agents, 2, base_class="stable_baselines3")
venv = VecIntrinsicReward(venv, E3B(venv, seed=0))  # with base_class="gymnasium", use IntrinsicReward

model = PPO("MlpPolicy", venv, n_steps=64, batch_size=256, verbose=1)
model.learn(STEPS, callback=LogBonus())
