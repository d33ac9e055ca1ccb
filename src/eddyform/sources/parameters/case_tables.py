"""Tables with a row for each case, as opposed to a row for each point."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from eddyform.files.text import decode_text
from eddyform.sources.formats.tables.column_names import coordinate_test
from eddyform.sources.formats.tables.table import Table, peek_table
from eddyform.sources.formats.tables.table_numbers import is_number
from eddyform.sources.layout import Layout
from eddyform.sources.registry import SUFFIXES

# In the order in which they are taken for the names of the cases.
_NAME_COLUMNS = ["case", "name", "file", "folder", "id", "casename", "caseid", "filename", "run", "simulation"]
_NAME_COLUMNS += ["runid", "runnumber", "simid", "sampleid", "designid", "sample", "design", "experiment"]


def is_name_column(name: str) -> bool:
    return _letters(name) in _NAME_COLUMNS


def name_column(table: Table) -> str | None:
    """Return the column that names the cases."""
    return next((name for wanted in _NAME_COLUMNS for name in table.columns if _letters(name) == wanted), None)


def normal_name(name: str) -> str:
    """Return the name of a case in a form that is the same however a system stores its accents and spaces."""
    # Python keeps the bytes of a file's name that are not UTF-8 as surrogates.
    text = decode_text(os.fsencode(name)) if re.search("[\udc80-\udcff]", name) else name
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def without_ending(name: str) -> str:
    """Return a file's name without the ending of its format, which may have two parts as ``.cas.h5`` has."""
    endings = [ending for suffixes in SUFFIXES.values() for ending in suffixes if name.lower().endswith(ending)]
    return name[: -max(map(len, endings))] if endings else name


def listed_name(entry: str) -> str:
    """Return the case that an entry of a table or a manifest means. The entry may be the path of its file."""
    plain = without_ending(entry)
    return normal_name(entry if plain == entry else re.split(r"[/\\]", plain)[-1])


def number_in(name: str) -> int | None:
    """Return the last number in the name of a case, by which a table may call it: 7 for ``run_007``."""
    numbers = re.findall(r"[0-9]+", name)
    return int(numbers[-1]) if numbers else None


def whole_number(entry: str) -> int | None:
    """Return the number that an entry of a table or a list is, if it is one that can count cases."""
    match = re.fullmatch(r"([0-9]{1,18})(\.0+)?", entry)
    return int(match[1]) if match else None


def is_case_table(file: Path, neighbours: Iterable[str], layout: Layout) -> bool:
    """Tell whether a table lists cases, and not points. ``neighbours`` are the names in its folder."""
    if not (table := peek_table(file, is_name_column)) or not (key := name_column(table)):
        return False
    names = [listed_name(cell) for cell in table.columns[key]]
    has_coordinates = any(map(coordinate_test(layout), table.columns))
    if not has_coordinates and _letters(key) in ("case", "casename", "caseid", "run", "simulation"):
        return True
    if len(set(names)) < len(names) or (has_coordinates and all(map(is_number, names))):
        return False
    case_names = {listed_name(name) for name in neighbours if name != file.name}
    numbers = set(map(whole_number, names))
    return not case_names.isdisjoint(names) or (
        None not in numbers and not numbers.isdisjoint(map(number_in, case_names))
    )


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
