"""The names and labels by which users refer to methods and envs."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from offtrail.core.errors import InputError, choose


class Names:
    """The default names of methods and envs, and the labels that the user gave some of them."""

    def __init__(
        self, methods: list[str], envs: list[str], labels: Mapping[str, str] | Sequence[str]
    ) -> None:
        self.shown = {name: name for name in (*methods, *envs)}
        for name, label in labels.items() if isinstance(labels, Mapping) else map(self._split, labels):
            if not label.strip():
                raise InputError(f"The label of {name!r} is empty. Write --label NAME=LABEL.")
            self.shown[self._default(name, "--label")] = label.strip()
        for names in (methods, envs):
            shown = Counter(self.shown[name] for name in set(names))
            if twice := [label for label, count in shown.items() if count > 1]:
                raise InputError(f"The label {twice[0]!r} would name two rows. Give each its own.")

    def find(self, name: str, option: str) -> str:
        """What is shown for a default name or a label."""
        return name if name in self.shown.values() else self.shown[self._default(name, option)]

    def _default(self, name: str, option: str) -> str:
        name = re.sub(r"^none(?=,|$)", "no bonus", name.strip())  # as --bonus spells it
        return name if name in self.shown else choose(f"method or env in {option}", name, self.shown)

    def _split(self, text: str) -> tuple[str, str]:
        """NAME=LABEL, where either may hold an equals sign itself."""
        known = {name.lower() for name in self.shown}
        splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)] or [
            (text, "")
        ]
        fitting = [
            split for split in splits if split[0].strip().lower().replace("none,", "no bonus,", 1) in known
        ]
        return fitting[-1] if fitting else splits[0]
