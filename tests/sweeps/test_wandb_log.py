"""Weights & Biases, offline: what reaches its own run files."""

import json
import os
import struct

import pytest
from runs import tiny_run

import offtrail
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.wandb_log import WandbLog

os.environ["WANDB_ERROR_REPORTING"] = "false"  # before it is imported: tests send nothing anywhere
wandb = pytest.importorskip("wandb")


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    settings = {"MODE": "offline"}
    settings |= {f"X_DISABLE_{part}": "true" for part in ("STATS", "META", "MACHINE_INFO")}
    settings |= {f"{part}_DIR": str(tmp_path / "home") for part in ("CONFIG", "CACHE", "DATA")}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    wandb.teardown()


def records(path):
    """The records of a .wandb file: after 7 bytes, blocks of 32 kB that hold pieces with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += padding if (padding := -at % 32768) < 7 else 0
        if kind in (1, 4):  # a full record, or the last piece of one
            yield Record.FromString(whole)
            whole = b""


def test_a_resumed_run_continues_the_same_wandb_run(tmp_path):
    run = tiny_run("MiniGrid-Empty-5x5-v0", tmp_path / "run", bonus="count", log={"wandb": "trials"})
    offtrail.resume(run.path, 512, progress=False)
    wandb.teardown()

    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    every = [record for path in files for record in records(path)]
    starts = [record.run for record in every if record.HasField("run")]
    assert len(files) == 2
    assert {(start.project, start.run_id) for start in starts} == {
        ("trials", (run.path / "wandb.id").read_text())
    }
    assert ("bonus", '"count"') in [(item.key, item.value_json) for item in starts[0].config.update]
    logged = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in every
        if record.HasField("history")
    ]
    rows = RunFolder(run).read_metrics()
    assert [(row["_step"], row["bonus/count"]) for row in logged] == [
        (row["steps"], row["bonus/count"]) for row in rows
    ]
    assert rows[-1]["steps"] == 512


def test_a_bad_project_name_is_an_input_error(tmp_path):
    with pytest.raises(offtrail.InputError, match=r"Check log\.wandb"):
        WandbLog(tmp_path, {}, "no/slashes")
