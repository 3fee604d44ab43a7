"""`RslIntrinsicReward` under the real rsl_rl."""

import gymnasium as gym
import pytest
import torch
from tensor_envs import TensorCounting, without_last_observations
from wrapped import COUNTING, Spy, truth

from offtrail import InputError
from offtrail.integrations.rsl_rl import RslIntrinsicReward, spaces_of
from offtrail.rewards import RND

runners = pytest.importorskip("rsl_rl.runners")

from rsl_rl.env import VecEnv  # noqa: E402
from tensordict import TensorDict  # noqa: E402


class CountingVecEnv(VecEnv):
    num_envs, num_actions, max_episode_length, cfg = 2, 1, 5, None

    def __init__(self, last=False, device="cpu"):
        self.envs, self.device = TensorCounting(last="final_obs" if last else None, device=device), device
        self.episode_length_buf = torch.zeros(2, dtype=torch.long, device=device)
        self.envs.reset()

    def groups(self, state):
        return TensorDict({"policy": state.clone(), "critic": -state}, [2])

    def get_observations(self):
        return self.groups(self.envs.state)

    def step(self, actions):
        state, rewards, terminateds, truncateds, info = self.envs.step(actions)
        extras = {key: self.groups(value) for key, value in info.items()}
        extras |= {"time_outs": truncateds, "log": {"Env/own": 7.0}}
        return self.groups(state), rewards, (terminateds | truncateds).long(), extras


def spied(**options):
    env = CountingVecEnv(**options)
    return RslIntrinsicReward(env, Spy(spaces_of(env, "policy")))


def runner(env, log_dir=None):
    network = {"class_name": "MLPModel", "hidden_dims": [8]}
    config = {
        "num_steps_per_env": 6,
        "save_interval": 100,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1, "gamma": 0.0},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
    }
    return runners.OnPolicyRunner(env, config, log_dir)


@pytest.mark.parametrize("last", [False, True])
def test_the_bonus_sees_the_transitions_of_the_chosen_group(last):
    env = spied(last=last)
    for _ in range(6):
        env.step(torch.ones(2, 1))
    expected = [truth(length, 6) for length in (3, 5)]
    assert [env.bonus.of(0), env.bonus.of(1)] == (
        expected if last else [*map(without_last_observations, expected)]
    )


def test_ppo_stores_the_sum_and_logs_the_tasks_return(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    env = spied(last=True)
    before, learner = env.env.episode_length_buf, runner(env, str(tmp_path))
    learner.learn(2, init_at_random_ep_len=True)
    assert learner.alg.storage.rewards[:, 0, 0].tolist() == [102, 104, 106] * 2
    assert env.env.episode_length_buf is not before
    learner.logger.writer.flush()
    log = EventAccumulator(str(tmp_path)).Reload()
    assert log.Scalars("Bonus/task_return")[-1].value == (6 + 15) / 2
    assert log.Scalars("Env/own")[-1].value == 7


def test_the_bonus_trains_inside_the_runners_inference_mode():
    env = CountingVecEnv()
    env = RslIntrinsicReward(env, RND(spaces_of(env), seed=0), update_every=12)
    learner, losses = runner(env), []
    for _ in range(4):
        learner.learn(1)
        losses.append(env.bonus.metrics["loss/rnd_prediction"])
    assert len(set(losses)) == 4
    assert env.bonus.global_step == 48


def test_no_value_is_read_back_from_the_device():
    env = CountingVecEnv(device="meta")
    env = RslIntrinsicReward(env, RND(spaces_of(env), device="meta"), update_every=4)
    for _ in range(3):
        _, rewards, _, extras = env.step(torch.ones(2, 1, device="meta"))
    assert rewards.is_meta
    assert extras["log"]["Bonus/task_return"].is_meta


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: spaces_of(CountingVecEnv(), "polcy"), "Did you mean 'policy'"),
        (lambda: spaces_of(gym.make("CartPole-v1")), "Expected a VecEnv"),
        (lambda: RslIntrinsicReward(CountingVecEnv(), Spy(COUNTING)), "spaces_of"),
        (lambda: RslIntrinsicReward(spied(), spied().bonus), "has a bonus already"),
    ],
)
def test_mistakes_are_named(wrap, message):
    with pytest.raises(InputError, match=message):
        wrap()
