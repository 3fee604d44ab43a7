"""How often a policy for Montezuma's Revenge leaves the first room: `python benchmarks/poter_rooms.py RUN`.

RUN is the folder `poter-default` that suite_curves.py makes. Writes results/poter_rooms.csv.
"""

import sys
from contextlib import closing

import tables

import offtrail
from offtrail.envs import make
from offtrail.envs.suites.atari_cells import Montezuma
from offtrail.experiments.folder import RunFolder

EPISODES = 50


def leaves(policy, envs, seed: int) -> bool:
    observations, info = envs.reset(seed=seed)
    first = Montezuma(info["ram"][0].tobytes()).room
    policy.reset()
    while Montezuma(info["ram"][0].tobytes()).room == first:
        observations, _, terminateds, truncateds, info = envs.step(policy.act(observations, info))
        if terminateds[0] or truncateds[0]:
            return False
    return True


if __name__ == "__main__":
    config, policy = RunFolder(sys.argv[1]).read_config(), offtrail.load(sys.argv[1], seed=0)
    with closing(make(config["env"], 1, **config["task"]["options"])) as envs:
        left = sum(leaves(policy, envs, seed) for seed in range(EPISODES))
    tables.write("poter_rooms", [row := {"episodes": EPISODES, "left_the_room": left}])
    print(row)
