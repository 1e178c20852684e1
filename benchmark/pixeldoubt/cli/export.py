"""The `export` command."""

import argparse

from pixeldoubt.runs import export_onnx, load_run


def main(flags: argparse.Namespace) -> None:
    """Write a run as an ONNX model."""
    out = flags.out or flags.run / "model.onnx"
    size = tuple(flags.size) if flags.size else None
    export_onnx(load_run(flags.run, "cpu"), out, size, flags.threshold)
    print(f"Wrote {out}, and checked it with onnxruntime")
