"""From whatever a reward is given to a checked `Batch`, on the host or on the reward's device."""

import copy
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from offtrail.core.arrays import as_array
from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, cast, device_of, placed
from offtrail.core.spaces import Spaces
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.kernels.row_keys import WIDEST
from offtrail.rewards.batch import Batch
from offtrail.rewards.faults import Deferred, Fault, wait
from offtrail.rewards.reading.episodes import Episodes
from offtrail.rewards.reading.observe import make_observer
from offtrail.rewards.reading.record import Record
from offtrail.rewards.reading.samples import Fields, Reader, stays

UNCHECKED = "That was in a call with check=False, where those steps earned 0."
MOST_UNCHECKED = 256  # vector steps that an automatic weight may fall behind, whatever the caller asks


class Stream(Stateful):
    """The experience that one reward sees: how it is read, what was watched, and its episodes.

    Attributes:
        device: Where batches are made as tensors, or None for NumPy arrays.
        source, reader: The readers of the env's spaces, and of what `observe` makes of them.
        inner: The streams of the terms, if the reward is a mix. One wait checks them all.
        observed: Whether samples have been through `observe`, as those inside a handwritten method have.
        widest: The setting of `row_keys` under which its memories hold their keys.
        marked: How many batches it has numbered.
    """

    saved = state_keys("episodes", "record", "widest")

    def __init__(self, spaces: Spaces, observe: Any) -> None:
        self.device: torch.device | None = None
        self.inner: list[Stream] = []
        self.deferred, self._unchecked = Deferred(), 0
        self.observed, self.widest, self.marked, self._observe = False, WIDEST, 0, observe
        self._start(spaces)

    def on(self, spaces: Spaces) -> "Stream":
        """An empty stream like this one, for the same spaces read in another way."""
        stream = copy.copy(self)
        stream._start(spaces)
        return stream

    @property
    def takes_tensors(self) -> bool:
        return self._observer is None or self._observer.takes_tensors

    @property
    def observes(self) -> Any:
        """What `observe` chose, as plain data."""
        return None if self._observer is None else self._observer.description

    def watch(self, fields: Fields) -> None:
        if not self.record.num_envs and len(shape := np.shape(fields["rewards"])) == 1:
            self.episodes.check((1, *shape))
        self.record.add(fields, self.device)

    def read(self, samples: Any) -> Batch:
        """Experience in any order. It waits for a device only if that has something for the host."""
        batch = self._batch_of(samples)
        if batch.faults or (batch.faults is not None and self._unchecked and self._calls()):
            self._check(batch)
        return batch

    def accept(self, samples: Any, check: bool = True) -> Batch:
        """New experience, from `samples` or else from the record. Nothing changes unless it is good."""
        try:
            batch = self._batch(*self.record.read()) if samples is None else self._batch_of(samples)
            for stream in self._all():
                stream.episodes.check(batch.packed.valid.shape)
            if batch.faults is not None and check:
                self._check(batch, batch.outcomes)
        except InputError:
            if samples is None:
                self.record.clear()
            raise
        if batch.faults is not None:
            if self._unchecked >= MOST_UNCHECKED:
                self.wait()
            self._unchecked += len(batch.packed.valid)
        for fault in batch.faults or ():
            self.deferred.add(fault._replace(bad=fault.bad.any(0), note=UNCHECKED))
        batch.faults = None
        if self.record.num_envs:
            self.record.clear()
        return batch

    def mark(self, batch: Batch) -> None:
        """Number the batch's episodes, and move on past it."""
        self.episodes.mark(batch)
        self.marked += 1

    def end_episodes(self, mask: Any) -> None:
        """End the episodes in `mask`, or all: at the last watched step, or else now."""
        if not (num_envs := self.record.num_envs or len(self.episodes.open)):
            return
        everywhere = mask is None and not self.record.num_envs
        mask = np.ones(num_envs, bool) if mask is None else mask
        mask = cast(mask if stays(mask, self.device) else as_array(mask, "mask"), "bool")
        if mask.shape != (num_envs,):
            raise InputError(f"mask should have the shape {(num_envs,)}, but has {tuple(mask.shape)}.")
        self.episodes.end(placed(self.record.cut(mask), self.device), everywhere)

    def wait(self, faults: Sequence[Fault] = (), tensors: Sequence[Array] = ()) -> list[np.ndarray] | None:
        """`faults.wait`, which also makes the deferred calls. With nothing to read it does not wait."""
        calls = self._calls()
        values = wait(faults, [*tensors, *(x for _, arguments in calls for x in arguments)])
        for stream in self._all():
            stream.deferred.calls, stream._unchecked = [], 0
        if values is None:
            return None
        rest = iter(values[len(tensors) :])
        for function, arguments in calls:
            function(*islice(rest, len(arguments)))
        return values[: len(tensors)]

    def _calls(self) -> list[Any]:
        return [call for stream in self._all() for call in stream.deferred.calls]

    def _start(self, spaces: Spaces) -> None:
        self.spaces, self.source = spaces, Reader(spaces)
        self._observer = make_observer(self._observe, spaces)
        self.reader = self.source if self._observer is None else Reader(self._observer.spaces)
        self.episodes, self.record = Episodes(), Record(self.source)

    def _all(self) -> list["Stream"]:
        return [self, *(stream for term in self.inner for stream in term._all())] if self.inner else [self]

    def _batch_of(self, samples: Any) -> Batch:
        if isinstance(samples, Step):
            return self._batch(samples, [])
        if not isinstance(samples, Batch):
            reader = self.reader if self.observed else self.source
            return self._batch(*reader.read(samples, self.device), self.observed)
        form = self._observer, self.widest, self.device
        if form == (samples.observer, samples.observations.table.widest, device_of(samples.step)):
            return samples
        if (view := samples.views.get(form)) is None:
            view = samples.views[form] = self._batch(samples.source or samples.packed, [])
        if (
            len(samples.starts) and view.on_device == samples.on_device
        ):  # a product's terms follow its episodes
            view.starts, view.episode, view.longest = samples.starts, samples.episode, samples.longest
        if samples.on_device and view.on_device and samples.faults is None:  # a mix has checked it
            view.most, view.faults, view.fetched = samples.most, None, samples.fetched
        return view

    def _batch(self, packed: Step, faults: list[Fault], observed: bool = False) -> Batch:
        if self.device is None and faults:
            wait(faults)
        if self.device is not None or not isinstance(packed.valid, np.ndarray):
            packed = Step(*(placed(x, self.device) for x in packed))
        source = None
        if self._observer is not None and not observed:
            source, (packed, more) = packed, self._observer(packed)
            faults = faults + more
        batch = Batch.of(packed)
        batch.observations.table.key_as(self.widest)
        batch.source, batch.observer = source, self._observer
        for stream in self._all()[1:] if self.inner else ():  # so that every term's faults are found now
            if stream._observer is not None:
                faults = faults + (stream._batch_of(batch).faults or [])
        batch.faults = None if self.device is None else faults
        return batch

    def _check(self, batch: Batch, outcomes: Sequence[Array] = ()) -> None:
        """The one wait. It also brings what the weight reads, and how much room the memories need."""
        streams = self._all()
        faults = [*(fault for stream in streams for fault in stream.deferred.take()), *(batch.faults or ())]
        known = [stream.episodes for stream in streams if stream.episodes.lengths is not None]
        sizes = [batch.valid.sum(), *(episodes.lengths.max() for episodes in known)]
        if values := self.wait(faults, [*sizes, *outcomes]):
            batch.most, batch.fetched = int(values[0]), values[len(sizes) :]
            for episodes, longest in zip(known, values[1:], strict=False):
                episodes.longest = int(longest)
        batch.faults = None
