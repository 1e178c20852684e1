"""The reliability diagram."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from pixeldoubt.metrics import Curve

_LABELS = {  # title, horizontal axis, vertical axis
    "top_class": ("The predicted class (ece)", "confidence", "accuracy"),
    "all_classes": ("Every class (calibration_mse)", "probability", "frequency"),
    "coverage": (
        "Central intervals (auce)",
        "probability of the interval",
        "share of targets in it",
    ),
}


def draw_reliability(curves: Sequence[Curve]) -> Figure:
    figure = Figure((4.4 * len(curves), 4.4), dpi=110, layout="constrained")
    for axes, curve in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        title, horizontal, vertical = _LABELS[curve.name]
        filled = curve.counts > 0
        axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="calibrated")
        axes.plot(curve.expected[filled], curve.observed[filled], ".-", label="this model")
        axes.set(title=title, xlabel=horizontal, ylabel=vertical, xlim=(0, 1), ylim=(0, 1))
        axes.set_aspect("equal")
        axes.grid(alpha=0.25)
        axes.legend(loc="upper left", frameon=False)
    return figure
