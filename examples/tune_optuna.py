"""Tune PPO with Optuna, which prunes poor trials through the callback.

Run it as `python examples/tune_optuna.py [STEPS]`, after `pip install optuna`.
"""

import sys

import optuna

import offtrail

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000


def objective(trial):
    pruned = False

    def report(row):
        nonlocal pruned
        if row["mean_return"] is not None:
            trial.report(row["mean_return"], row["steps"])
        pruned = trial.should_prune()
        return pruned  # True ends the run, which stays a whole folder with a result

    run = offtrail.train(
        "CartPole-v1",
        bonus="none",
        steps=steps,
        task={"num_envs": 8},
        ppo={"rollout": 64, "lr": trial.suggest_float("lr", 1e-6, 1e-2, log=True)},
        log={"every": 512},
        callback=report,
        progress=False,
    )
    if pruned:
        raise optuna.TrialPruned
    return run.mean_return


study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=steps // 3),
)
study.optimize(objective, n_trials=6)
stopped = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"best return {study.best_value:.0f} at lr {study.best_params['lr']:.1e}; {len(stopped)} trials pruned")
