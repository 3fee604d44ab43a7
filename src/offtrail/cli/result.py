"""What `train` and `resume` print at the end."""

from offtrail.experiments.config.schema import DEFAULT_SUCCESS, Config
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.progress import describe
from offtrail.experiments.training import Run, command


def print_result(run: Run) -> None:
    config = Config.from_table(RunFolder(run.path).read_config())
    target = config.run.until_success or DEFAULT_SUCCESS
    episodes = f"{run.evaluation_episodes} fresh" if run.evaluation_episodes else "the last training"
    print(f"Finished {run.steps:,} steps in {run.cpu_seconds:,.0f} CPU seconds.")
    print(f"On {episodes} episodes: {describe(run.summary)}")
    if run.steps_to_success is not None:
        print(f"Success reached {target:.0%} at step {run.steps_to_success:,}.")
    elif config.run.until_success is not None:
        print(f"Success did not reach {target:.0%}.")
        if run.success_rate is None:
            print("If this task has no notion of success, give one with --set task.success_return=RETURN.")
        print(f"To train on: {command('resume', run.path, config)} --steps {2 * run.steps}")
    print(f"Next: {command('eval', run.path, config)} --video agent.gif")
