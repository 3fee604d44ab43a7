"""Naming the reason why an env does not repeat itself."""

from typing import Any

from offtrail.core.values import to_bytes
from offtrail.envs.restoring.faults import Cause
from offtrail.envs.restoring.generators import get_state, global_generators, own_generators
from offtrail.envs.restoring.single import Env, replay


def find_cause(env: Env, request: tuple[int, Any]) -> Cause:
    """Replay a seed and actions between two resets, and watch the random generators."""
    seed, shared = request[0], global_generators()

    def states_after(actions: Any) -> dict[str, bytes]:
        replay(env, (seed, actions))
        own = {name: each for name, each in own_generators(env).items() if "_space." not in name}
        return {name: to_bytes(get_state(each)) for name, each in (shared | own).items()}

    first, played, second = map(states_after, ((), request[1], ()))
    unseeded = [name for name in first if first[name] != second.get(name)]
    for name in (name for name in shared if name in unseeded):
        return Cause(f"It draws from {name}, which reset does not seed: use self.np_random in its place.")
    if "self._np_random" in unseeded:
        return Cause("Its reset ignores the seed: call super().reset(seed=seed).")
    for name in unseeded:
        return Cause(f"Its reset does not seed its generator {name}: use self.np_random in its place.")
    for name in (name for name in shared if played[name] != first[name]):
        return Cause(f"It draws from {name}, which its copies share: use self.np_random in its place.", True)
    return Cause(
        "It may keep something from earlier episodes, share it with its copies, or read the time.", True
    )
