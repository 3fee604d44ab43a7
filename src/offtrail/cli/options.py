"""The arguments and options that several verbs share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Env = Annotated[str | None, Argument(help="A Gymnasium id, module:Id for your own, or a maze file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Seed = Annotated[int | None, Option(metavar="N", help="0 by default.")]
Threads = Annotated[int | None, Option(metavar="N", help="Cores to use; 1 by default.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="See `offtrail list settings`.")
]
MoreOverrides = Annotated[list[str] | None, Argument(hidden=True)]  # the items after the first of a --set
Out = Annotated[Path | None, Option(metavar="DIR", help="By default, a new folder under runs/.")]
Trust = Annotated[bool, Option("--trust", help="Import the modules that a run's config names.")]
