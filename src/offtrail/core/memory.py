"""Refusing a job that cannot fit in memory before it starts."""

from pathlib import Path

from offtrail.core.errors import InputError


def check_fits(size: float, what: str, fix: str) -> None:
    """Raise if `size` bytes are more than the machine, its container or `ulimit -v` allows."""
    if size < 2**28:
        return
    import psutil

    limits = [psutil.virtual_memory().total]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap)
    if size > min(limits):
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB, but only {min(limits) / 1e9:,.1f} GB fit. {fix}"
        )
