"""Copying the state of an env that has no `state_dict`.

A state is what differs from the env just after `reset(seed=0)`. That is the same in every env of a task, so
a state fits them all, and it leaves out what never changes: tables, spaces, models, an env's own file name.
"""

from typing import Any

from gymnasium.wrappers import TimeLimit

from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs.generators import keeping_global_generators
from offtrail.envs.restoring.additions import Additions
from offtrail.envs.restoring.faults import NotCopyable
from offtrail.envs.restoring.holders import Attributes, Holder
from offtrail.envs.restoring.survey import Survey, Watch, writing_order

Place = tuple[int, str]
"""A holder's key, and the name of an attribute or "" for all its contents."""


class Copier:
    """Resets the env once, which `rewind` undoes. Raises `NotCopyable` if it holds what it cannot copy.

    What has once been seen to change, here or in a state that was put, is in every later state.

    Attributes:
        time_limits: Gymnasium's, wherever the env holds them.
    """

    def __init__(self, env: Any, rewind: bool) -> None:
        before = Survey(env)
        with keeping_global_generators():
            type(env).reset(env, seed=0)
        survey = Survey(env)
        if rewind:
            before.rewind()
        self.time_limits = [thing for thing in survey.things.values() if type(thing) is TimeLimit]
        self._additions, self._quiet = Additions(survey), dict(survey.holders)
        self._busy: dict[int, Holder] = {}
        self._left: tuple[Place, ...] = ()
        self._wake([key for key, holder in self._quiet.items() if holder.changed()])

    def copy(self, beside: Any = None) -> bytes:
        return self._encode((self._left, self._contents(), beside))

    def put(self, state: bytes) -> Any:
        """Returns what was copied beside the state."""
        self._additions.begin()
        try:
            (left, contents, beside), objects = from_bytes(state, self._additions.joins)
        except KeyError:
            raise NotCopyable("A state holds a part that this env does not have after a reset.") from None
        self._look()
        if left != self._left and not set(left) <= set(self._left):
            self.leave(left)
        if new := [key for key in contents if key in self._quiet]:
            self._wake(new)
        self._additions.fill(objects)
        for key, holder in self._busy.items():
            if type(holder) is Attributes:
                holder.write_differences(*contents.get(key, ({}, ())))
            else:
                holder.write(contents.get(key, holder.first))
        return beside

    def places(self) -> dict[Place, bytes]:
        """The state in parts, to be compared."""
        found: dict[Place, bytes] = {}
        for key, contents in self._contents().items():
            parts = contents[0] if type(self._busy[key]) is Attributes else {"": contents}
            found |= {(key, name): self._encode(part) for name, part in parts.items()}
        return found

    def leave(self, places: Any) -> None:
        """Never copy or write these again. Envs that are given a state of this one learn that too."""
        self._left = tuple(sorted({*self._left, *places}))
        for key, name in places:
            holder = self._busy.get(key) or self._quiet.get(key)
            if type(holder) is Attributes:
                holder.leave([name])
            else:
                self._busy.pop(key, None)
                self._quiet.pop(key, None)
        self._wake(())

    def _contents(self) -> dict[int, Any]:
        self._look()
        return {
            key: holder.differences() if type(holder) is Attributes else holder.read()
            for key, holder in self._busy.items()
        }

    def _encode(self, value: Any) -> bytes:
        self._additions.begin()
        return to_bytes((value, self._additions.objects), "Its state", self._additions.split)

    def _look(self) -> None:
        if not self._watch.quiet():
            self._wake([key for key, holder in self._quiet.items() if holder.changed()])

    def _wake(self, keys: Any) -> None:
        """Count these holders among those that change. No other may have changed."""
        busy = self._busy | {key: self._quiet[key] for key in keys}
        self._busy = dict(sorted(busy.items(), key=lambda item: (writing_order(item[1]), item[0])))
        self._quiet = {key: holder for key, holder in self._quiet.items() if key not in busy}
        self._watch = Watch(self._quiet.values())
