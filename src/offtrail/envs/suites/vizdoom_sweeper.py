"""A process that removes what ViZDoom's engines leave behind, however the process that started them ends.

An engine is a program of its own that waits for its next order for ever, with three files of shared memory.
This file is run as a script, so that the process is small.
"""

import contextlib
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

_NAME_OPTION = "+viz_instance_id"


class Sweeper:
    """One process for all the engines that are open here. It sweeps when its input closes."""

    def __init__(self) -> None:
        self._users = 0

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        """A folder to start one engine in. Pass it to `note` once the engine runs."""
        if not self._users:
            self._root = Path(tempfile.mkdtemp(prefix="offtrail-")).resolve()
            command = [sys.executable, "-P", __file__, str(self._root)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._users += 1
        try:
            yield Path(tempfile.mkdtemp(dir=self._root))
        finally:
            self._users -= 1
            if not self._users:
                self._process.communicate()

    @staticmethod
    def note(folder: Path, name: str) -> None:
        """Record the engine's name, which its shared memory bears even after the engine is killed."""
        (folder / f"{name}.engine").touch()


def _sweep(root: Path) -> None:
    names, engines = {note.stem for note in root.glob("*/*.engine")}, []
    for process in psutil.process_iter(["cwd"]):
        with contextlib.suppress(psutil.Error, ValueError):
            if Path(process.info["cwd"] or "").parent == root:
                words = process.cmdline()
                names.add(words[words.index(_NAME_OPTION) + 1])
                process.kill()
                engines.append(process)
    psutil.wait_procs(engines, timeout=1)
    for name in names:
        for file in Path("/dev/shm").glob(f"ViZDoom*{name}"):
            file.unlink(missing_ok=True)
    shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    _sweep(Path(sys.argv[1]))
