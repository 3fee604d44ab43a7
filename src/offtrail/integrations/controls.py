"""The calls that every wrapper offers: freezing, saving and loading its bonus."""

import os
from pathlib import Path

import torch

from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.integrations.payer import Payer
from offtrail.rewards import BaseReward

FORMAT = "offtrail wrapper 1"


class Controls:
    """These are methods with names of their own, since SB3's outer wrappers pass on calls but not
    assignments, and refuse a name that `VecNormalize` has too.
    """

    _payer: Payer

    @property
    def bonus(self) -> BaseReward:
        """The reward. Its `metrics` hold the last step's bonus and the last update's losses."""
        return self._payer.bonus

    @property
    def frozen(self) -> bool:
        """Whether the wrapper is frozen."""
        return self._payer.frozen

    def freeze(self) -> None:
        """For evaluation: give the task's rewards alone, and change nothing in the bonus."""
        self._payer.frozen = True

    def unfreeze(self) -> None:
        """Pay and train the bonus again."""
        self._payer.frozen = False

    def save_bonus(self, path: str | os.PathLike[str]) -> None:
        """Write the bonus's whole state to a file. An older file stays until the new one is complete."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(path, lambda file: torch.save({"format": FORMAT, **self._payer.state_dict()}, file))

    def load_bonus(self, path: str | os.PathLike[str]) -> None:
        """Read what `save_bonus` wrote for a reward with the same settings. The file can run no code."""
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. Give the path that save_bonus() was given.")
        fault = InputError(f"{path} is cut short, damaged, or was not written by save_bonus().")
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise fault from error
        if not isinstance(state, dict) or state.get("format") != FORMAT:
            raise fault
        self._payer.load_state_dict(state)
