"""`seedbed export`: a run as one ONNX file."""

from seedbed.export.exporter import Exporter

__all__ = ["Exporter"]
