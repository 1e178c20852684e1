"""Maps, plots, tables and the HTML report."""

from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import draw_maps, draw_panel
from pixeldoubt.reporting.report import save_png, write_report

__all__ = ["colouring_for", "draw_maps", "draw_panel", "save_png", "write_report"]
