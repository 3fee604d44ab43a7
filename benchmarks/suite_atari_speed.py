"""PPO with RND on Montezuma's Revenge: offtrail against Stable-Baselines3's PPO with RLeXplore's RND.

    pip install --no-deps --target .peers rllte-core==1.0.1
    PYTHONPATH=.peers python benchmarks/suite_atari_speed.py

Both have the settings of the preset rlexplore-montezuma and networks of equal size, and run on one thread,
each in a fresh process. Start-up and the first rollout are not timed. Takes about five minutes, and adds the
rows that results/suite_atari_speed.csv lacks.
"""

import itertools
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import tables
import torch

ENVS, ROLLOUT, TIMED_ROLLOUTS = 8, 128, 3
GAME = "ALE/MontezumaRevenge-v5"


def offtrail_side(proportion: float, seed: int):
    from training_loop import build

    loop = build(seed, preset="rlexplore-montezuma", reward={"update_proportion": proportion})
    return loop.advance, loop.agent.network, loop.bonus.error.predictor


def peer_side(proportion: float, seed: int):
    import ale_py  # noqa: F401 (registers the games)
    from rllte.xplore.reward import RND
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    class QuickStartRND(RND):
        def init_normalization(self):
            """Skips 20,480 random steps at start-up; the first rollout sets the statistics."""

    class AddBonus(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            buffer, last = self.model.rollout_buffer, self.locals["new_obs"]
            successors = np.concatenate([buffer.observations[1:], last[None]])
            fields = {
                "observations": buffer.observations,
                "next_observations": successors,
                "actions": buffer.actions,
                "rewards": buffer.rewards,
                "terminateds": buffer.episode_starts,
                "truncateds": buffer.episode_starts,
            }
            buffer.rewards += bonus.compute(
                {k: torch.as_tensor(v).float() for k, v in fields.items()}
            ).numpy()
            buffer.compute_returns_and_advantage(self.locals["values"], self.locals["dones"])

    envs = make_atari_env(
        GAME, ENVS, seed=seed, env_kwargs={"frameskip": 1}, wrapper_kwargs={"terminal_on_life_loss": False}
    )
    settings = {"n_steps": ROLLOUT, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-4, "ent_coef": 0.01}
    model = PPO("CnnPolicy", VecFrameStack(envs, 4), clip_range=0.1, clip_range_vf=0.1, seed=seed, **settings)
    bonus = QuickStartRND(model.get_env(), update_proportion=proportion)

    def advance():
        model.learn(ENVS * ROLLOUT, AddBonus(), reset_num_timesteps=False)

    return advance, model.policy, bonus.predictor


SIDES = {"offtrail": offtrail_side, "peer": peer_side}


def measure(side: str, update_proportion: float, seed: int) -> dict:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as offtrail's trainer does; the peer gets it too
    advance, policy, predictor = SIDES[side](update_proportion, seed)
    advance()
    start = time.process_time()
    for _ in range(TIMED_ROLLOUTS):
        advance()
    return {
        "steps_per_cpu_second": round(TIMED_ROLLOUTS * ENVS * ROLLOUT / (time.process_time() - start), 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
        "policy_parameters": sum(parameter.numel() for parameter in policy.parameters()),
        "predictor_parameters": sum(parameter.numel() for parameter in predictor.parameters()),
    }


if __name__ == "__main__":
    turns = itertools.product((0.25, 1.0), tables.SEEDS, SIDES)
    cases = [{"side": side, "update_proportion": share, "seed": seed} for share, seed, side in turns]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        tables.fill("suite_atari_speed", cases, lambda **case: pool.submit(measure, **case).result())
