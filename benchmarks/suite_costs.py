"""What each preset would cost at full scale, extrapolated from a few seconds on one core.

Takes about two minutes, and writes results/suite_costs.csv.
"""

import time
from contextlib import closing

import tables

from offtrail.core.threads import computing
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

# preset: (steps to warm up, steps to time, changes that shorten the wait and leave the work per step alone)
PRESETS = {
    "rlexplore-minigrid": (8192, 8192, {}),
    "rlexplore-mario": (256, 256, {"task": {"num_envs": 2}}),
    "rlexplore-procgen": (2048, 2048, {"task": {"num_envs": 8}}),
    "rlexplore-montezuma": (256, 512, {"task": {"num_envs": 2}}),
    "rlexplore-antmaze": (384, 256, {"sac": {"learning_starts": 256}}),
    "poter-atari": (  # with a self-imitation buffer that already fills a batch
        720,
        160,
        {
            "task": {"options": {"max_num_frames_per_episode": 160, "noop_max": 0}},
            "imitation": {"rewarded_only": False},
            "curriculum": {"random_actions": False},
        },
    ),
}


def measure(preset: str, warm_up: int, timed: int, changes: dict) -> dict:
    config = resolve({"preset": preset} | changes)
    task = build_task(config)
    with computing(1), closing(task.make(config.task.num_envs, 0)) as envs:
        loop = build_loop(config, task, envs, 0)
        while loop.collector.steps < warm_up:
            loop.advance()
        first, start = loop.collector.steps, time.process_time()
        while loop.collector.steps < first + timed:
            loop.advance()
        speed = (loop.collector.steps - first) / (time.process_time() - start)
    return {
        "preset": preset,
        "bonus": config.run.bonus,
        "steps": config.run.steps,
        "steps_per_cpu_second": round(speed),
        "cpu_hours": round(config.run.steps / speed / 3600, 1),
    }


if __name__ == "__main__":
    rows = []
    for preset, plan in PRESETS.items():
        rows.append(measure(preset, *plan))
        print(rows[-1], flush=True)
    tables.write("suite_costs", rows)
