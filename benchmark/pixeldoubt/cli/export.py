"""pixeldoubt export"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.runs import export_onnx, load_run


def main(arguments: Sequence[str]) -> None:
    parser = Parser("export")
    parser.add_argument("run", type=Path, metavar="RUN", help="a student, or a run without dropout")
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: RUN/model.onnx)")
    parser.add_argument(
        "--size", type=int, nargs=2, metavar=("H", "W"), help="(default: as it was trained)"
    )
    flags = parser.parse(arguments)

    out = flags.out or flags.run / "model.onnx"
    export_onnx(load_run(flags.run, "cpu"), out, flags.size and tuple(flags.size))
    print(f"Wrote {out}, and checked it with onnxruntime")
