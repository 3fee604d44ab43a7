"""Where rows of metrics go: `metrics.jsonl`, TensorBoard, and Weights & Biases."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offtrail.core.errors import RunError
from offtrail.core.files import appending, subfolder
from offtrail.experiments.config import Config
from offtrail.experiments.folder import RunFolder


class Logs:
    """Keeps the `rows` that a checkpoint taken at `steps` knew of, drops later ones, and appends."""

    def __init__(self, folder: RunFolder, config: Config, rows: int, steps: int) -> None:
        self._trackers: list[Any] = []
        if config.log.wandb:
            from offtrail.experiments.wandb_log import WandbLog

            self._trackers.append(WandbLog(folder.path, config.to_table(), config.log.wandb))
        if config.log.tensorboard:
            self._trackers.append(TensorBoardLog(folder.path / "tensorboard", steps))
        self._path = folder.metrics
        self.rows = 0
        with appending(self._path) as file:
            file.seek(0)
            size = 0
            while self.rows < rows and (line := file.readline()).endswith(b"\n"):
                size += len(line)
                self.rows += 1
            file.truncate(size)

    def write(self, row: Mapping[str, Any]) -> None:
        try:
            with appending(self._path) as file:
                file.write(json.dumps(row).encode() + b"\n")
            for tracker in self._trackers:
                tracker.write(row)
        except OSError as error:
            raise RunError(f"Cannot write the logs in {self._path.parent}: {error.strerror}.") from error
        self.rows += 1

    def sync(self) -> None:
        """Put the rows on the disk, before a checkpoint counts on them."""
        with appending(self._path) as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()


class TensorBoardLog:
    """An event file, written without a background thread so that a full disk cannot hang the run."""

    def __init__(self, folder: Path, steps: int) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        subfolder(folder)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.offtrail"
        self._append(file_version="brain.Event:2")
        self._append(step=steps + 1, session_log=SessionLog(status=SessionLog.START))  # hides later events

    def write(self, row: Mapping[str, Any]) -> None:
        values = [{"tag": k, "simple_value": v} for k, v in row.items() if k != "steps" and v is not None]
        self._append(step=row["steps"], summary={"value": values})

    def close(self) -> None:
        """Nothing stays open between rows."""

    def _append(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with appending(self._path) as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
