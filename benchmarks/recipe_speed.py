"""The default recipe for grids: its share of its arithmetic limit, and its gain from a second thread.

A limit is the speed that matrix products alone would allow, at the rate of one large float32 product.
"network" counts the policy's layers as dense matrices: once to act, and three times in each epoch.
"products" counts those that really run, Muon's and the bonus's too, and so not the sparse first layer.
Needs two idle cores for a minute, and writes results/recipe_speed.csv.
"""

import statistics
import time

import tables
import torch
from arithmetic import count_flops, peak_flops

from offtrail.core.threads import computing
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

TURNS, ROLLOUTS = 9, 5

if __name__ == "__main__":
    config = resolve({"env": "MiniGrid-KeyCorridorS6R3-v0"})
    task = build_task(config)
    loop = build_loop(config, task, task.make(config.task.num_envs, 0), 0)
    steps = config.task.num_envs * config.learner.rollout

    def speed(threads: int) -> float:
        with computing(threads):
            loop.advance()
            start = time.perf_counter()
            for _ in range(ROLLOUTS):
                loop.advance()
            return ROLLOUTS * steps / (time.perf_counter() - start)

    one, two = zip(*([speed(1), speed(2)] for _ in range(TURNS)), strict=True)
    gains = sorted(b / a for a, b in zip(one, two, strict=True))
    torch.set_num_threads(1)
    network, peak = loop.agent.network, peak_flops("cpu")
    weights = sum(matrix.numel() for matrix in [*network.matrices(), network.heads.weight])
    flops = {
        "network": 2 * weights * (1 + 3 * config.learner.epochs),
        "products": count_flops(loop.advance) / steps,
    }
    figures = {
        "Steps a second, one thread": round(statistics.median(one)),
        "Steps a second, two threads": round(statistics.median(two)),
        "Gain from the second thread": f"{statistics.median(gains):.2f} ({gains[0]:.2f} to {gains[-1]:.2f})",
        "Peak GFLOP/s, one thread": round(peak / 1e9),
    } | {
        f"Share of the limit of its {name}": round(statistics.median(one) * count / peak, 2)
        for name, count in flops.items()
    }
    print(figures)
    tables.write("recipe_speed", [{"figure": name, "value": value} for name, value in figures.items()])
