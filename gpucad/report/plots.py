"""Plots of evaluations and benchmarks, as PNG bytes."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (6, 4.5)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return axes


def _png(axes: Axes) -> bytes:
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    out = io.BytesIO()
    axes.figure.savefig(out, format="png", dpi=120)  # type: ignore[union-attr]
    return out.getvalue()


def sensitivity_curve(false: np.ndarray, sensitivity: np.ndarray, x_label: str) -> bytes:
    """An ROC or FROC curve."""
    axes = _axes(x_label, "Sensitivity")
    axes.step(false, sensitivity, where="post", marker=".", markersize=3)
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    return _png(axes)


def bland_altman(reference: np.ndarray, measured: np.ndarray, name: str) -> bytes:
    axes, difference = _axes(f"Mean of the two {name}s", "gpucad less reference"), measured - reference
    axes.scatter((reference + measured) / 2, difference, s=12, alpha=0.6)
    bias, spread = difference.mean(), 1.96 * difference.std(ddof=min(1, len(difference) - 1))
    axes.axhline(bias, color="black", linewidth=1, label=f"bias {bias:.1f}")
    for sign in (-1, 1):
        axes.axhline(
            bias + sign * spread, color="grey", linestyle="--", label=f"95% limits \u00b1{spread:.1f}" * (sign > 0)
        )
    axes.set_xscale("symlog", linthresh=10)
    return _png(axes)


def scatter(groups: Mapping[str, np.ndarray], x_label: str, y_label: str) -> bytes:
    axes = _axes(x_label, y_label)
    for name, points in groups.items():
        axes.scatter(points[:, 0], points[:, 1], s=10, alpha=0.6, label=name)
    return _png(axes)


def time_bars(rows: list[tuple[str, str, float]]) -> bytes:
    """A bar for each job, contender and time in seconds."""
    axes = _axes("Milliseconds (median)", "", (11, 1 + 0.24 * len(rows)))
    colours = ["tab:blue" if who.startswith("gpucad") else "tab:grey" for _, who, _ in rows]
    axes.barh([f"{job}: {who}" for job, who, _ in rows], [1000 * value for *_, value in rows], color=colours, log=True)
    axes.tick_params(axis="y", labelsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return _png(axes)
