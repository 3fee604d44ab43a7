"""SB3's SAC with a bonus and `VecNormalize`. Run it as `python examples/sb3_sac.py [STEPS] [ENV]`.

Every push costs, so without a bonus SAC learns to stand still before it has seen the flag.
"""

import sys

from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from offtrail.integrations.sb3 import LogBonus, VecIntrinsicReward
from offtrail.rewards import RND

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 48_000
ENV = sys.argv[2] if len(sys.argv) > 2 else "MountainCarContinuous-v0"

venv = make_vec_env(ENV, n_envs=16, seed=0)
venv = VecIntrinsicReward(venv, RND(venv, seed=0))
venv = VecNormalize(venv, norm_reward=False)  # outside, as SAC stores the reward that goes into it

settings = {"learning_rate": 2e-3, "tau": 0.05, "ent_coef": "auto_0.1", "batch_size": 128}
model = SAC("MlpPolicy", venv, policy_kwargs={"net_arch": [64, 64]}, seed=0, verbose=1, **settings)
model.learn(STEPS, callback=LogBonus())

venv.training = False  # freezes VecNormalize
venv.freeze()  # ... and the bonus
mean, _ = evaluate_policy(model, venv, n_eval_episodes=16)
print(f"mean return {mean:.1f}")
