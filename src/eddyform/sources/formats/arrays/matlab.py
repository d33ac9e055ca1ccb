"""MATLAB's files as a format. They are read as arrays, with the axes of every version in MATLAB's order."""

from pathlib import Path

from eddyform.sources.formats.arrays.array_source import open_arrays
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source


def recognises(file: Path) -> bool:
    return file.suffix.lower() == ".mat"


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return open_arrays(path, layout, targets_optional, "matlab")
