"""Sweeps: the product of a file's settings, one process a run, on this machine or a Dask cluster."""

from offtrail.experiments.sweeps.grid import studies
from offtrail.experiments.sweeps.jobs import Job
from offtrail.experiments.sweeps.planning import plan
from offtrail.experiments.sweeps.running import run

__all__ = ["Job", "plan", "run", "studies"]
