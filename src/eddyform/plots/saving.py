"""Saving a figure so that it is whole or absent."""

from pathlib import Path

from matplotlib.figure import Figure

from eddyform.files.atomic import write_files


def save_figure(figure: Figure, file: Path) -> None:
    write_files({file: lambda stream: figure.savefig(stream, format="png")})
