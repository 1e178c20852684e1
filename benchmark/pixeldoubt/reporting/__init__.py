"""What a person looks at: panels of maps, charts, tables and HTML pages."""

from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import draw_maps, draw_panel
from pixeldoubt.reporting.png import save_png
from pixeldoubt.reporting.report import write_report

__all__ = ["colouring_for", "draw_maps", "draw_panel", "save_png", "write_report"]
