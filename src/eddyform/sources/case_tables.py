"""Tables with a row for each case, as opposed to a row for each point."""

from pathlib import Path

from eddyform.sources.formats.column_names import axis_of
from eddyform.sources.formats.tables import header_of

NAME_COLUMNS = ("case", "name", "file", "folder", "id")


def is_case_table(file: Path) -> bool:
    """Whether a table has a column for the names of cases, and no coordinates."""
    names = header_of(file, lambda name: name.lower() in NAME_COLUMNS[:-1])
    return bool(names) and all(axis_of(name) is None for name in names)
