"""`offtrail export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from offtrail.cli.options import Folder, Trust


def export(
    folder: Folder,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="It ends in .pt2 or .onnx. Default: policy.pt2 in the folder."),
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Draw discrete actions, as evaluation does, not the most likely ones.")
    ] = False,
    trust: Trust = False,
) -> None:
    """Write a trained policy to a torch.export or ONNX file that runs without offtrail."""
    from offtrail.experiments.exporting import export

    exported = export(folder, out, sample=sample, trust=trust)
    print(f"Wrote {exported.path}")
    for heading, tensors in [("Takes", exported.inputs), ("Returns", exported.outputs)]:
        print(f"{heading}: " + "; ".join(f"{name!r}, {form}" for name, form in tensors.items()))
    if "state" in exported.inputs:
        print("The state is zeros at the start of an episode, and then the last next_state.")
