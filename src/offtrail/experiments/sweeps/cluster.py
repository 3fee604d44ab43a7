"""Running jobs on Dask workers. Run folders travel as zip archives, so no disk need be shared."""

import io
import os
import subprocess
import tempfile
import time
import uuid
import zipfile
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError, RunError, require
from offtrail.core.files import subfolder
from offtrail.experiments.sweeps.display import Display
from offtrail.experiments.sweeps.jobs import Job
from offtrail.experiments.sweeps.local import Child

QUEUED = 256  # jobs that wait on the scheduler, beyond those that its workers can run
CONNECT_SECONDS = 10


def run_on_cluster(jobs: Sequence[Job], out: Path, address: str, display: Display, stops: list[int]) -> None:
    """Bring each folder home as its run ends. Dask gives the job of a worker that dies to another."""
    distributed = require("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Give its address as tcp://HOST:PORT."
        ) from error
    with client:
        try:
            _feed(
                client, distributed.Event(f"offtrail-{uuid.uuid4().hex}", client), jobs, out, display, stops
            )
        except Exception as error:
            if client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
                raise
            raise RunError(
                f"Lost the scheduler at {address}. Finished runs are safe: run the sweep again for the rest."
            ) from error


def _feed(client: Any, stop: Any, jobs: Sequence[Job], out: Path, display: Display, stops: list[int]) -> None:
    waiting = deque(jobs)
    sent: dict[Any, Job] = {}
    slots = None
    while sent or (waiting and not stops):
        before, slots = slots, sum(client.nthreads().values())
        if slots == 0 != before:
            display.say("The scheduler has no worker. Waiting for one.")
        if stops:
            stop.set()  # running jobs save and come home; the others return at once
        while waiting and not stops and len(sent) < slots + QUEUED:
            job = waiting.popleft()
            so_far = pack(out / job.name) if job.state(out) == "unfinished" else None
            sent[client.submit(_work, job, so_far, stop.name, pure=False)] = job
        time.sleep(0.25)
        for future in [future for future in sent if future.done()]:
            job = sent.pop(future)
            error = _collect(future, job, out)
            if error is None or not stops:
                display.ended(job, error)
        if stops and not slots:
            return
        display.update(min(slots, len(sent)))


def _collect(future: Any, job: Job, out: Path) -> str | None:
    if future.status == "error":
        error = future.exception()
        return f"{type(error).__name__}: {error}"
    error, archive = future.result()
    if archive is not None:
        unpack(archive, out / job.name)
    return error


def _work(job: Job, so_far: bytes | None, stop_name: str) -> tuple[str | None, bytes | None]:
    """On a worker: go on from the folder `so_far`, and give back the error, if any, and the folder."""
    import distributed

    stop = distributed.Event(stop_name)
    if stop.is_set():
        return "It was not started.", None
    with tempfile.TemporaryDirectory(dir=distributed.get_worker().local_directory) as scratch:
        if so_far is not None:
            unpack(so_far, Path(scratch, job.name))
        child = Child(job, Path(scratch))
        try:
            while child.process.poll() is None and not stop.is_set():
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(timeout=2)
        finally:
            child.stop()
            error = child.wait()
        return error, pack(child.folder)


def pack(folder: Path) -> bytes:
    """A folder's files, without links, locks and half-written files."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.is_symlink() and not path.name.startswith("."):
                archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Each file arrives whole, and after those it relies on: a summary never promises what is missing."""
    order = {"config.toml": -1, "checkpoint.pt": 1, "summary.json": 2}
    subfolder(folder)
    with (
        zipfile.ZipFile(io.BytesIO(packed)) as archive,
        tempfile.TemporaryDirectory("", ".", folder) as scratch,
    ):
        for name in sorted(archive.namelist(), key=lambda name: order.get(name, 0)):
            path = Path(archive.extract(name, scratch))
            inside = path.relative_to(os.path.normpath(scratch))
            for parent in reversed(inside.parents):
                subfolder(folder / parent)
            path.replace(folder / inside)
