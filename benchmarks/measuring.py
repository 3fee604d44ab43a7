"""What an `offtrail` command costs, under a cap on its address space. Linux only."""

import os
import subprocess
import sys
import time
from pathlib import Path

CAP = 4 * 2**30


def run_offtrail(folder: Path, *arguments: str) -> dict[str, float]:
    """The command reads its own peak memory, as a child inherits its parent's."""
    code = (
        f"import atexit, resource; resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}));"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]));"
        "from offtrail.cli import main; main()"
    )
    before, began = sum(os.times()[2:4]), time.monotonic()
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE
    )
    return {
        "cpu_seconds": round(sum(os.times()[2:4]) - before, 1),
        "wall_seconds": round(time.monotonic() - began, 1),
        "peak_mb": int(done.stdout.split()[-1]) // 1024,
    }
