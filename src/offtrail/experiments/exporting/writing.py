"""From a run folder to an exported file."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.core.errors import InputError, require
from offtrail.core.files import write_output
from offtrail.core.observations import ObservationCodec
from offtrail.core.threads import computing
from offtrail.experiments.exporting.graph import PolicyGraph
from offtrail.experiments.exporting.stages import StageGraph
from offtrail.experiments.policy import load

EXAMPLE_BATCH = 3  # torch.export would take a batch of 1 for a constant


@dataclass(frozen=True)
class Exported:
    """The file, and its inputs and outputs in order, each with its dtype and shape.

    `state_size` is the length of the memory of one env, or 0.
    """

    path: Path
    inputs: dict[str, str]
    outputs: dict[str, str]
    state_size: int


def export(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    sample: bool = False,
    trust: bool = False,
    **functions: Mapping[str, Any],
) -> Exported:
    """Write a run's policy to a file that runs without offtrail, on batches of any size.

    The file takes the observation, then a `state` if the policy has a memory, then an `action_mask` if the
    env gave one beside the observation. It returns the action, and the next state if there is one.

    Args:
        folder: The run's folder.
        out: A file that ends in .pt2 (`torch.export`) or .onnx. By default, policy.pt2 in the folder.
        sample: Draw the discrete actions of PPO and A2C, as evaluation does, and not take the most likely.
        trust: Whether to import the run's own encoder.
        functions: Functions that the run was given as settings, as for `offtrail.load`.
    """
    path = Path(folder).expanduser() / "policy.pt2" if out is None else Path(out).expanduser()
    if (suffix := path.suffix.lower()) not in (".pt2", ".onnx"):
        raise InputError(f"Give a file name that ends in .pt2 (for torch.export) or .onnx, not {str(out)!r}.")
    if suffix == ".onnx":
        require("onnxscript", "onnx")
    with computing(1):
        policy = load(folder, 0, device="cpu", trust=trust, **functions)
        stages = None if policy.stages is None else StageGraph(policy.stages)
        graph = PolicyGraph(policy.agent, stages, policy.masked, sample)
        module = _Signature(graph, policy.codec).eval().requires_grad_(False)
        inputs, arguments = module.examples()
        with torch.no_grad():
            results = module(*arguments)
        outputs = (
            {"action": results[0], "next_state": results[1]} if graph.state_size else {"action": results}
        )
        write_output(path, _serialise(module, arguments, suffix, list(inputs), list(outputs)))
    return Exported(path, _describe(inputs), _describe(outputs), graph.state_size)


class _Signature(nn.Module):
    """The policy with only the arguments and results that it needs, and observations nested as the env's."""

    def __init__(self, graph: PolicyGraph, codec: ObservationCodec) -> None:
        super().__init__()
        self.policy, self._codec = graph, codec

    def forward(self, observation: Any, *others: torch.Tensor) -> Any:
        graph, leaves = self.policy, [reduce(getitem, part.path, observation) for part in self._codec.parts]
        actions, state = graph(
            leaves, others[0] if graph.state_size else None, others[-1] if graph.takes_mask else None
        )
        return (actions, state) if graph.state_size else actions

    def examples(self) -> tuple[dict[str, torch.Tensor], tuple[Any, ...]]:
        """Valid inputs by their names in an ONNX file, and as arguments."""
        graph, codec = self.policy, self._codec
        observation = codec.unpack(np.zeros((EXAMPLE_BATCH, codec.width), np.uint8))
        dtypes = iter(part.space.dtype for part in codec.parts)
        observation = map_leaves(
            lambda leaf: torch.tensor(np.ascontiguousarray(leaf, next(dtypes))), observation
        )
        others = {"state": torch.zeros(EXAMPLE_BATCH, graph.state_size)} if graph.state_size else {}
        if graph.takes_mask:
            others["action_mask"] = torch.ones(EXAMPLE_BATCH, graph.actions.features, dtype=torch.bool)
        names = (".".join(map(str, ("observation", *part.path))) for part in codec.parts)
        return dict(zip(names, leaves_of(observation), strict=True)) | others, (observation, *others.values())


def _serialise(
    module: nn.Module, arguments: tuple[Any, ...], suffix: str, inputs: list[str], outputs: list[str]
) -> bytes:
    batch = torch.export.Dim("batch", min=1, max=2**31 - 1)
    observation, *others = map_leaves(lambda _: {0: batch}, arguments)
    shapes = (observation, tuple(others)) if others else (observation,)
    try:
        with _quiet():
            program = torch.export.export(module, arguments, dynamic_shapes=shapes, strict=False)
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # it holds paths of this machine
            if suffix == ".onnx":
                model = torch.onnx.export(program, input_names=inputs, output_names=outputs, verbose=False)
                return model.model_proto.SerializeToString()  # type: ignore[union-attr]
            torch.export.save(program, buffer := io.BytesIO())
            return buffer.getvalue()
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"PyTorch cannot export this policy: {cause}\nAn encoder of your own must use only tensor "
            "operations, and must not branch on their values."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch's exporters warn about their own internals and about libraries that are not needed here."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _describe(tensors: Mapping[str, torch.Tensor]) -> dict[str, str]:
    forms = {name: ", ".join(map(str, ("batch", *tensor.shape[1:]))) for name, tensor in tensors.items()}
    return {name: f"{tensors[name].dtype} [{form}]".removeprefix("torch.") for name, form in forms.items()}
