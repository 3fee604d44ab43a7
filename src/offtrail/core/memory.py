"""Refusing a job that cannot fit in memory before it starts."""

from pathlib import Path

from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, device_of, namespace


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


def check_room(size: float, data: Array, what: str, fix: str) -> None:
    """Raise if `size` bytes cannot fit where `data` is."""
    device = device_of(data)
    if device is None or device.type != "cuda":
        check_fits(size, what, fix)
    elif size > (limit := namespace(data).cuda.get_device_properties(device).total_memory):
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB, but {device} has {limit / 1e9:,.1f} GB. {fix}")
