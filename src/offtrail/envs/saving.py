"""What a checkpoint keeps of a user's env. A state that cannot be saved or loaded never stops a run."""

import warnings
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from offtrail.core.errors import Notice
from offtrail.core.values import from_bytes, to_bytes


def has_state(env: Any) -> bool:
    return hasattr(env, "state_dict") and hasattr(env, "load_state_dict")


def _holder(env: Any) -> Any:
    """The outermost layer that has a state, or None."""
    while not has_state(env):
        if not isinstance(env, gym.Wrapper | VectorWrapper):
            return None
        env = env.env
    return env


def save_env(env: Any, _: Any = None) -> bytes | str | None:
    """The env's state with its generator's. Text says why it cannot be saved, and None that it has none."""
    if (holder := _holder(env)) is None:
        return None
    try:
        return to_bytes((holder.state_dict(), env.np_random), "Its state_dict")
    except Exception as error:
        return str(error) or repr(error)


def load_env(env: Any, saved: Any) -> bool | str:
    """Whether the open episode goes on, which it cannot under wrappers that were not saved; or the fault."""
    if (holder := _holder(env)) is None:
        return False
    try:
        if isinstance(saved, bytes):  # format 2 may hold the env's own state alone
            save_env(env)  # shows which factories its defaultdicts have
            saved, generator = from_bytes(saved)
            if not isinstance(generator, tuple):  # Gymnasium's vector envs only show those of their envs
                _set_generator(env, generator)
        holder.load_state_dict(saved)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return holder is env


def _set_generator(env: Any, saved: Any) -> None:
    """In place where it can be, as the env may know its generator under other names too."""
    own = env.np_random
    if type(own) is type(saved) and hasattr(own, "set_state"):
        own.set_state(saved.get_state(legacy=False))
    elif type(getattr(own, "bit_generator", None)) is type(getattr(saved, "bit_generator", ())):
        own.bit_generator.state = saved.bit_generator.state
    else:
        env.np_random = saved


class Reporter:
    """Tells the user once why the envs' states are left out."""

    def __init__(self) -> None:
        self._told = False

    def saved(self, results: list[Any]) -> bool:
        """Whether these results of `save_env` are all states."""
        self._tell(results, "The run is saved without the env's state, so `resume` will start new episodes.")
        return all(isinstance(result, bytes) for result in results)

    def loaded(self, results: list[Any]) -> bool:
        """Whether these results of `load_env` let every episode go on."""
        self._tell(results, "The env's saved state did not load, so the run goes on with new episodes.")
        return all(result is True for result in results)

    def _tell(self, results: list[Any], consequence: str) -> None:
        faults = [result for result in results if isinstance(result, str)]
        if faults and not self._told:
            self._told = True
            warnings.warn(f"{consequence} {faults[0]}", Notice, stacklevel=2)


class SavedVectorEnv(VectorWrapper):
    """A user's vector env, whose state is kept as that of a single env is."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._reporter = Reporter()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("env"), name)

    def state_dict(self) -> Any:
        state = save_env(self.env)
        return state if self._reporter.saved([state]) else None

    def load_state_dict(self, state: Any) -> bool:
        return self._reporter.loaded([load_env(self.env, state)])


def savable(envs: VectorEnv) -> VectorEnv:
    """A vector env from a user's function, with a state that any checkpoint can hold."""
    holder = _holder(envs)
    ours = holder is None or type(holder).__module__.startswith("offtrail.")
    return envs if ours else SavedVectorEnv(envs)
