"""Quantities over the parameters of a sweep."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from eddyform.plots.quantities import panels
from eddyform.plots.saving import save_figure

_MOST_LINES, _MOST_MARKERS = 10, 50


def plot_sweep(
    table: Mapping[str, np.ndarray], swept: Sequence[str], shown: Sequence[str], trusted: float, file: Path
) -> None:
    """A panel for each of the columns ``shown``, over the ``swept`` one with most values, or over time.

    There is a line for each case and each combination of the others, with its interval as a band. Where those would be
    too many, each row is a dot. A cross marks a novelty beyond what is ``trusted``.
    """
    along = "time" if "time" in swept else max(swept, key=lambda name: len(np.unique(table[name])))
    others = [name for name in ("case", *swept) if name != along and len(np.unique(table[name])) > 1]
    labels = np.array(
        [", ".join(_label(name, table[name][row]) for name in others) for row in range(len(table[along]))]
    )
    has_lines = len(set(labels)) <= _MOST_LINES
    figure = panels(len(shown), 4.0)
    for axes, name in zip(figure.axes, shown, strict=True):
        for label in dict.fromkeys(labels) if has_lines else ():
            rows = np.flatnonzero(labels == label)
            rows = rows[np.argsort(table[along][rows])]
            style = ".-" if len(rows) <= _MOST_MARKERS else "-"
            (line,) = axes.plot(table[along][rows], table[name][rows], style, label=label)
            if f"{name}_low" in table:
                ends = table[f"{name}_low"][rows], table[f"{name}_high"][rows]
                axes.fill_between(table[along][rows], *ends, color=line.get_color(), alpha=0.25, linewidth=0)
        if not has_lines:
            axes.plot(table[along], table[name], ".", markersize=3)
        if "novelty" in table and (is_novel := table["novelty"] > trusted).any():
            axes.plot(table[along][is_novel], table[name][is_novel], "x", color="tab:red", label="too novel to trust")
        axes.set_title(name, parse_math=False)
        axes.set_xlabel(along, parse_math=False)
    if figure.axes[0].get_legend_handles_labels()[1]:
        for text in figure.axes[0].legend(fontsize="small").get_texts():
            text.set_parse_math(False)
    save_figure(figure, file)


def _label(name: str, value: object) -> str:
    return value if isinstance(value, str) else f"{name} = {value:g}"
