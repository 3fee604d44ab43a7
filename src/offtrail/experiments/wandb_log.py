"""Sending a run's metrics to Weights & Biases."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError, require
from offtrail.core.files import refuse_link, write_text


class WandbLog:
    """The W&B run that mirrors a run folder. Its id stays in the folder, so a resumed run continues it."""

    def __init__(self, folder: str | Path, config_dict: Mapping[str, Any], project: str) -> None:
        wandb = require("wandb", "wandb")
        folder = Path(folder)
        id_file = folder / "wandb.id"
        refuse_link(id_file)
        run_id = (id_file.read_text("utf-8-sig").strip() if id_file.exists() else "") or uuid.uuid4().hex
        try:
            self._run = wandb.init(
                project=project,
                id=run_id,
                resume="allow",
                name=folder.resolve().name,
                dir=folder,
                config=dict(config_dict),
                allow_val_change=True,  # a resumed run may have a larger budget
                reinit="create_new",  # leave alone any run that the user's own program has open
                settings=wandb.Settings(console="off", quiet=True, save_code=False),
            )
        except wandb.errors.Error as error:
            raise InputError(
                f"Weights & Biases could not start: {error} "
                "Check log.wandb and `wandb login`, or set WANDB_MODE=offline."
            ) from error
        write_text(id_file, run_id)

    def write(self, row: Mapping[str, Any]) -> None:
        """Log one row of metrics.jsonl at its `steps`."""
        known = {name: value for name, value in row.items() if value is not None}
        self._run.log(known, step=row["steps"], commit=True)

    def close(self) -> None:
        self._run.finish()
