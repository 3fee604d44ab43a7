"""SB3's PPO with a bonus, saved and evaluated. Run it as `python examples/sb3_ppo.py [STEPS] [ENV]`."""

import sys

from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from offtrail.integrations.sb3 import LogBonus, VecIntrinsicReward
from offtrail.rewards import Frontier

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
ENV = sys.argv[2] if len(sys.argv) > 2 else "MiniGrid-DoorKey-6x6-v0"

venv = make_vec_env(ENV, n_envs=16, seed=0, wrapper_class=ImgObsWrapper)
venv = VecIntrinsicReward(venv, Frontier(venv, seed=0))

# MiniGrid's cells are small codes, which SB3 would take for pixels and divide by 255.
network = {"normalize_images": False, "net_arch": [128, 64]}
settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01}
model = PPO("MlpPolicy", venv, policy_kwargs=network, seed=0, verbose=1, **settings)
model.learn(STEPS, callback=LogBonus())

model.save("doorkey.zip")
venv.save_bonus("doorkey_bonus.pt")  # to train on later: venv.load_bonus(...), then PPO.load(..., venv)

venv.freeze()
mean, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=16, deterministic=False)
print(f"mean return {mean:.2f}")
