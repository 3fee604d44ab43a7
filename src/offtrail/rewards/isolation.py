"""A reward's results do not depend on the caller's PyTorch settings, and it leaves them as they were."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import numpy as np
import torch

from offtrail.core.errors import InputError
from offtrail.nets.init import seeded
from offtrail.rewards.precision import exact_products, products_may_round

F = TypeVar("F", bound=Callable[..., Any])
_SEED_AT_IMPORT = torch.initial_seed()
_ANYTHING = (None,)


def isolated(function: F) -> F:
    """Run `function` with float32 and the CPU as the defaults, and no autocast, TF32 or inference mode."""

    @functools.wraps(function)
    def run(*args: Any, **options: Any) -> Any:
        if (
            torch.get_default_dtype() is torch.float32
            and not torch.is_inference_mode_enabled()
            and not torch.is_autocast_enabled("cpu")
            and not torch.is_autocast_enabled("cuda")
            and not products_may_round()
            # A default device is a function mode. Asking whether there is any is much quicker.
            and not (
                torch.overrides.has_torch_function(_ANYTHING) and torch.get_default_device().type != "cpu"
            )
        ):
            return function(*args, **options)
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(able_to_train())
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            return function(*args, **options)

    return cast(F, run)


@contextmanager
def able_to_train() -> Iterator[None]:
    """With gradients, and no TF32, inference mode or autocast, whose cache hides an optimiser's steps."""
    with torch.inference_mode(False), torch.enable_grad(), exact_products(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def choose_seed(seed: int | None) -> int:
    """`seed`, or else the one last given to `torch.manual_seed`, or else 0.

    Until it is seeded, PyTorch has 64 random bits for a seed, which would make each process differ.
    """
    if seed is None:
        seed = torch.initial_seed()
        return 0 if seed == _SEED_AT_IMPORT and seed >= 2**32 else seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number of at least 0, but is {seed!r}.")
    return int(seed)


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from `seed` inside the block, also on `device`, and leave the global generators as they were."""
    with seeded(seed), ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.random.fork_rng([device]))
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
