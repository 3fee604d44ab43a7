"""A trained policy as a `torch.export` or ONNX file, which runs without offtrail."""

from offtrail.experiments.exporting.writing import Exported, export

__all__ = ["Exported", "export"]
