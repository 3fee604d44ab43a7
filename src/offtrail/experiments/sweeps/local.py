"""Running jobs on this machine, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import tomli_w

from offtrail.core.files import appending, subfolder
from offtrail.experiments.sweeps.display import Display
from offtrail.experiments.sweeps.jobs import OUTPUT_FILE, Job, last_lines

COMMAND = (sys.executable, "-P", "-u", "-m", "offtrail.experiments.sweeps.child")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Child:
    """A job's process, which trains in the job's folder under `out`, and sees only `gpu` if that is given."""

    def __init__(self, job: Job, out: Path, gpu: str | None = None) -> None:
        self.job, self._out, self.gpu = job, out, gpu
        self.folder = subfolder(out / job.name)
        threads = str(job.settings["threads"])
        variables = dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, threads)
        variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # a Dask worker sets it, and it slows training
        if gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        with appending(self.folder / OUTPUT_FILE) as output:
            self.process = subprocess.Popen(
                COMMAND,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                env=variables,
                process_group=0,  # Ctrl-C goes to the sweep alone, which then asks each run to save
            )
        assert self.process.stdin is not None
        self._orders = self.process.stdin
        with suppress(OSError):  # it has died, which `wait` reports
            line = json.dumps([str(self.folder.resolve()), tomli_w.dumps(job.table)])
            self._orders.write(f"{line}\n".encode())

    def stop(self) -> None:
        """Ask it to save and leave."""
        self._orders.close()

    def wait(self) -> str | None:
        """Wait for its end. Gives the error, or None if the folder now holds the finished run."""
        code = self.process.wait()
        self.stop()
        if self.job.state(self._out) == "finished":
            return None
        if code < 0:
            return f"It was killed by signal {-code}" + (", as when memory runs out." if code == -9 else ".")
        last = last_lines(self.folder / OUTPUT_FILE)[-1:]
        return last[0] if code == 1 and last else f"It left with status {code} before it had finished."

    def steps_done(self) -> int:
        with suppress(ValueError, LookupError):
            return json.loads(last_lines(self.folder / "metrics.jsonl")[-1])["steps"]
        return 0


def gpus() -> list[str]:
    """The visible GPUs, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _choose_gpu(job: Job, running: Sequence[Child]) -> str | None:
    """The GPU with the fewest runs, for a job that may use any."""
    if job.settings["device"] not in ("cuda", "auto"):
        return None
    return min(gpus(), key=[child.gpu for child in running].count, default=None)


def run_locally(jobs: Sequence[Job], out: Path, workers: int, display: Display, stops: list[int]) -> None:
    """Keep `workers` children going until the jobs are done or `stops` gains a signal."""
    waiting = deque(jobs)
    running: list[Child] = []
    try:
        while (waiting or running) and not stops:
            while waiting and len(running) < workers:
                job = waiting.popleft()
                running.append(Child(job, out, _choose_gpu(job, running)))
            time.sleep(0.1)
            for child in [child for child in running if child.process.poll() is not None]:
                running.remove(child)
                display.ended(child.job, child.wait())
            display.update(len(running), (child.steps_done() for child in running))
    finally:
        for child in running:
            child.stop()
    for child in running:
        if child.wait() is None:
            display.ended(child.job, None)
