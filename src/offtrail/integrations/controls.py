"""The calls that every wrapper offers: freezing, saving and loading its bonus, and its coverage."""

import os
from pathlib import Path
from typing import IO, Any

import torch

from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.core.migration.wrappers import HEADER, upgrade
from offtrail.core.state import decode, encode
from offtrail.integrations.stream import BonusStream
from offtrail.rewards import BaseReward


class Controls:
    """What every wrapper offers.

    They are methods with names of their own, since SB3's outer wrappers pass on calls but not assignments,
    and refuse a name that `VecNormalize` has too.
    """

    _stream: BonusStream

    @property
    def bonus(self) -> BaseReward:
        """The reward. Its `metrics` hold the last step's bonus and the last update's losses."""
        return self._stream.bonus

    @property
    def frozen(self) -> bool:
        """Whether the wrapper is frozen."""
        return self._stream.frozen

    @property
    def coverage(self) -> int | None:
        """The distinct cells reached so far, as in the trainer's logs. None for tensors on a GPU."""
        exploration = self._stream.explored()
        return exploration.cells.count() if exploration.on_host else None

    @property
    def steps_to_first_reward(self) -> int | None:
        """The number of the first step, summed over envs, with a positive task reward. None until then."""
        return self._stream.explored().steps_to_first_reward

    def freeze(self) -> None:
        """For evaluation: give the task's rewards alone, and change nothing in the bonus."""
        self._stream.frozen = True

    def unfreeze(self) -> None:
        """Add and train the bonus again."""
        self._stream.frozen = False

    def save_bonus(self, path: str | os.PathLike[str]) -> None:
        """Write the bonus's whole state to a file. An older file stays until the new one is complete."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(path, self._write)

    def load_bonus(self, path: str | os.PathLike[str]) -> None:
        """Read what `save_bonus` wrote for a reward with the same settings. The file can run no code."""
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. Give the path that save_bonus() was given.")
        self._read(path, f"{path} is cut short, damaged, or was not written by save_bonus().")

    def _write(self, file: IO[bytes]) -> None:
        torch.save(encode({"format": HEADER, **self._stream.state_dict()}), file)

    def _read(self, file: Any, fault: str) -> None:
        try:
            state = upgrade(decode(torch.load(file, map_location="cpu", weights_only=True)))
        except Exception as error:
            raise InputError(fault) from error
        if state.get("format") != HEADER:
            raise InputError(fault)
        self._stream.load_state_dict(state)
