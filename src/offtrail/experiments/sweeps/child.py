"""The process that trains one run of a sweep. It reads its job from the first line of its input.

When its input closes, because the sweep asks it to stop or has died, it saves and leaves.
"""

import json
import os
import signal
import sys
import threading
import time
import tomllib
import traceback
from pathlib import Path
from typing import IO

from offtrail.core.errors import InputError, RunError, describe_error
from offtrail.core.imports import restricted_imports
from offtrail.core.signals import Interrupted
from offtrail.core.tables import Table
from offtrail.experiments.folder import RunFolder


def main() -> None:
    """After a failure, the last line of output is the error."""
    began = time.monotonic()
    # On Windows, a read that blocks on standard input deadlocks with the loading of NumPy's libraries.
    orders = os.fdopen(os.dup(0), "rb", buffering=0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    folder, text = json.loads(orders.readline())
    threading.Thread(target=_stop_when_closed, args=(orders,), daemon=True).start()
    try:
        _train(Path(folder), tomllib.loads(text), began)
    except Interrupted as stop:
        sys.exit(str(stop))
    except Exception as error:
        if not isinstance(error, InputError | RunError):
            traceback.print_exc()
        sys.exit(" ".join(describe_error(error).split()))


def _stop_when_closed(orders: IO[bytes]) -> None:
    orders.read(1)
    signal.raise_signal(signal.SIGTERM)


def _train(folder: Path, table: Table, began: float) -> None:
    import numpy as np

    from offtrail.experiments.config import Config
    from offtrail.experiments.config.sources import named_modules
    from offtrail.experiments.training import resume, start

    if RunFolder(folder).holds_run():
        resume(folder, trust=True, progress=False)  # the sweep has checked that its config is the user's own
    else:
        with restricted_imports(allowed=named_modules(table)):
            start(Config.from_table(table), folder, np.array([0.0, began]))


if __name__ == "__main__":
    main()
