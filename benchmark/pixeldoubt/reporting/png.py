"""Matplotlib figures as PNG images."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from pixeldoubt.common.files import atomic_write


def png_bytes(figure: Figure) -> bytes:
    """Return a figure as a PNG image, at the figure's own resolution."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi="figure")
    return buffer.getvalue()


def save_png(path: Path, figure: Figure) -> None:
    """Write a figure to a PNG file, atomically."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(png_bytes(figure))
