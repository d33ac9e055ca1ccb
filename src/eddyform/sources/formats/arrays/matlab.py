"""MATLAB's files as a format. They are read as arrays, with the axes of every version in MATLAB's order."""

from dataclasses import replace
from pathlib import Path

from eddyform.sources.formats.arrays.array_files import ArrayFiles
from eddyform.sources.formats.arrays.array_source import ArraySource
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source


def recognises(file: Path) -> bool:
    return file.suffix.lower() == ".mat"


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return ArraySource(path, ArrayFiles(path, replace(layout, format="matlab"), targets_optional), layout)
