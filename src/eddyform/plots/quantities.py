"""Quantities against their truth and their novelty, and a wall's pressure. No pyplot here, so no global figure."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from eddyform.plots.saving import save_figure
from eddyform.plots.view import Array

_PANELS_IN_A_ROW = 4
_BASELINE_MARKERS = ("x", "+")


def panels(count: int, width: float) -> Figure:
    columns, rows = min(count, _PANELS_IN_A_ROW), math.ceil(count / _PANELS_IN_A_ROW)
    figure = Figure(figsize=(width * columns, 3.1 * rows), layout="constrained")
    for number in range(count):
        figure.add_subplot(rows, columns, number + 1)
    return figure


def plot_parity(columns: Sequence[str], true: Array, predicted: Mapping[str, Array], file: Path) -> None:
    """[N, columns] each. The first of ``predicted`` is the model, and the others are baselines."""
    figure = panels(len(columns), 3.3)
    (model, own), *baselines = predicted.items()
    for column, (axes, name) in enumerate(zip(figure.axes, columns, strict=True)):
        axes.plot(true[:, column], own[:, column], "o", color="tab:blue", markersize=4, zorder=3, label=model)
        for marker, (label, values) in zip(_BASELINE_MARKERS, baselines, strict=False):
            axes.plot(true[:, column], values[:, column], marker, color="grey", markersize=4, label=label)
        if len(known := true[np.isfinite(true[:, column]), column]):
            axes.axline((known[0], known[0]), slope=1, color="black", linewidth=0.7)
        axes.set(xlabel="true", ylabel="predicted")
        axes.set_title(name, parse_math=False)
        axes.locator_params(nbins=5)
    figure.axes[0].legend(fontsize="small")
    save_figure(figure, file)


def plot_pressure_curves(name: str, cases: Mapping[str, tuple[Array, Array, Array]], file: Path) -> None:
    """A panel for each case, from its positions [N, D] on a wall and the true and the predicted values [N] there.

    They are drawn along the wall's longest axis. In space only a strip along its middle is.
    """
    figure = panels(len(cases), 4.0)
    for axes, (case, (positions, true, predicted)) in zip(figure.axes, cases.items(), strict=True):
        along = int(np.ptp(positions, axis=0).argmax())
        shown = np.arange(len(positions))
        if positions.shape[1] == 3:
            across = positions[:, 0 if along == 1 else 1]
            shown = np.argsort(np.abs(across - (across.min() + across.max()) / 2))[: round(5 * len(positions) ** 0.5)]
        axes.plot(
            positions[shown, along], true[shown], "o", color="black", fillstyle="none", markersize=4, label="true"
        )
        axes.plot(positions[shown, along], predicted[shown], ".", color="tab:blue", markersize=4, label="predicted")
        axes.set_title(case, parse_math=False)
        axes.set_ylabel(name, parse_math=False)
        axes.set_xlabel("xyz"[along])
    figure.axes[0].legend(fontsize="small")
    save_figure(figure, file)


def plot_errors_against_novelty(
    novelties: Sequence[float], errors: Mapping[str, Array], trusted: float, file: Path
) -> None:
    """A panel for each of the ``errors`` [N], with a dot for each case and a line at the ``trusted`` novelty."""
    figure = panels(len(errors), 3.3)
    for axes, (name, own) in zip(figure.axes, errors.items(), strict=True):
        axes.plot(novelties, own, "o", color="tab:blue", markersize=4)
        axes.axvline(trusted, color="tab:red", linewidth=0.8)
        axes.set(xlabel="novelty", ylabel="absolute error", xlim=(0, None), ylim=(0, None))
        axes.set_title(name, parse_math=False)
    save_figure(figure, file)
