"""pixeldoubt figures"""

import argparse
import io

import matplotlib

from pixeldoubt.common.files import check_writable, replacing
from pixeldoubt.errors import require
from pixeldoubt.reporting.figures import figures_of

_MARK = "pixeldoubt figures"


def main(flags: argparse.Namespace) -> None:
    out, files = flags.out or flags.folder / "figures", {}
    check_writable(out)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, type 3
        for name, figure in figures_of(flags.folder):
            figure.savefig(file := io.BytesIO(), format=flags.format, metadata={"Creator": _MARK})
            files[out / f"{name}.{flags.format}"] = file.getvalue()
    for path in files:
        require(
            path.resolve().is_relative_to(out.resolve()),
            f"{flags.folder} has an image whose id leads out of {out}. Score it again.",
        )
        require(
            not path.exists() or _MARK.encode() in path.read_bytes(),
            f"{path} exists, and is not one that pixeldoubt wrote. Choose another --out.",
        )
    for path, content in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    print(f"Wrote {len(files)} figure(s) to {out}")
