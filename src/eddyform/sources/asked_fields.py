"""Opening a path for a run or a model that names its fields, among which may be a solver's bookkeeping."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from eddyform.sources.formats.snapshots.bookkeeping import may_be_bookkeeping
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.source import Source


def open_with_fields(
    path: Path, layout: Layout | None, names: Iterable[str], *, targets_optional: bool = False
) -> Source:
    """Open a path as ``open_source`` does, but also read the bookkeeping among ``names``, such as ``ERROR``."""
    layout = layout or Layout()
    source = open_source(path, layout, targets_optional=targets_optional)
    present = [field.name for field in source.fields]
    unread = [name for name in dict.fromkeys(names) if name not in present and may_be_bookkeeping(name)]
    if not unread or layout.fields is not None:
        return source
    return open_source(path, replace(layout, fields=[*present, *unread]), targets_optional=targets_optional)
