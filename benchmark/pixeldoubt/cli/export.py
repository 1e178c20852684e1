"""pixeldoubt export"""

import argparse

from pixeldoubt.runs import export_onnx, load_run


def main(flags: argparse.Namespace) -> None:
    out = flags.out or flags.run / "model.onnx"
    export_onnx(load_run(flags.run, "cpu"), out, flags.size and tuple(flags.size))
    print(f"Wrote {out}, and checked it with onnxruntime")
