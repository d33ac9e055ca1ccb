"""Where and when a rollout goes wrong. No pyplot here, so no global figure and no display."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from eddyform.plots.saving import save_figure
from eddyform.plots.view import Array, View


def plot_error_over_time(errors: Array, baseline: Array, fields: Sequence[str], file: Path) -> None:
    """[T, C] each."""
    figure = Figure(figsize=(3.4 * len(fields), 2.8), layout="constrained")
    steps = np.arange(1, len(errors) + 1)
    for channel, axes in enumerate(figure.subplots(1, len(fields), squeeze=False)[0]):
        axes.plot(steps, errors[:, channel], marker=".", label="model")
        axes.plot(steps, baseline[:, channel], color="grey", linestyle="--", label="persistence")
        axes.set(title=fields[channel], xlabel="step", ylabel="normalised MAE", ylim=(0, None))
    figure.axes[0].legend()
    save_figure(figure, file)


def plot_error_by_place(errors: Array, view: View, fields: Sequence[str], file: Path) -> None:
    """[N, C] the mean over time."""
    height = max(2.8, 3.0 * min(view.shape[0] / view.shape[1], 2))
    figure = Figure(figsize=(4.0 * len(fields), height), layout="constrained")
    for channel, axes in enumerate(figure.subplots(1, len(fields), squeeze=False)[0]):
        figure.colorbar(axes.imshow(view(errors[:, channel]), cmap="magma", vmin=0), shrink=0.8)
        axes.imshow(np.zeros(view.shape), cmap="gray", alpha=view.ink)
        axes.set(title=f"{fields[channel]}: normalised MAE", xticks=[], yticks=[])
    save_figure(figure, file)
