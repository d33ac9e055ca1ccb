"""The folder that predictions go to, in which the table always agrees with the fields beside it."""

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from eddyform.core.errors import DataError, UserError
from eddyform.files.atomic import OWN_PREFIX, new_draft, publish
from eddyform.files.cache_file import digest, read_cache
from eddyform.files.destinations import Inputs, claimed_folder, exists_already
from eddyform.inference.outputs.quantity_table import DESIGN, TABLE, Columns, QuantityTable, Row

_FLAG = "--out"
_SECONDS_BETWEEN_TABLES = 2.0

LIST = f"{OWN_PREFIX}predictions"
"""The list of what ``predict`` has written to a folder, which tells its files from someone's data."""
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Draft:
    """The files and the rows of one ``case``, until they take their place. With None, files about all cases."""

    case: str | None
    folder: Path
    rows: list[Row] = field(default_factory=list)


class Destination:
    """The output folder. It replaces only what is still as a prediction wrote it, and only with ``overwrite``."""

    def __init__(self, folder: Path, inputs: Inputs, *, overwrite: bool) -> None:
        inputs.check_outside(folder, _FLAG)
        self.folder, self._inputs, self._overwrite = folder, inputs, overwrite
        self._columns, self._table = Columns((), {}), QuantityTable()
        self._written: dict[str, Written] = {}
        self._finished: list[Draft] = []
        self._published_at = -math.inf
        self.has_new_rows = False

    @contextmanager
    def claimed(self, names: Sequence[str], columns: Columns) -> Iterator[None]:
        """Keep the folder for files of these ``names``, and for rows of these ``columns``.

        What is in the way is refused at once. The drafts that are finished are kept even if the block fails.
        """
        self._columns = columns
        names = names if columns.is_optional else [*names, TABLE]
        if shared := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"two predictions would be written as {shared[0]}. Rename the case or the region.")
        self._look_around(names)
        with claimed_folder(self.folder, self._inputs, _FLAG):
            self._look_around(names)  # another command may have finished meanwhile
            try:
                yield
            finally:
                self.publish()

    def new_draft(self, case: str | None) -> Draft:
        return Draft(case, new_draft(self.folder))

    def finish(self, *drafts: Draft) -> list[Path]:
        """Take drafts that are whole, and return what has been published.

        Quick cases wait for a few others, since the whole table is written each time.
        """
        self._finished += drafts
        return self.publish() if time.monotonic() - self._published_at > _SECONDS_BETWEEN_TABLES else []

    def publish(self) -> list[Path]:
        """Let the finished drafts and their rows take their place together. Return the paths of those files."""
        drafts, self._finished = self._finished, []
        if not drafts:
            return []
        rows = {draft.case: list(map(self._columns.cells, draft.rows)) for draft in drafts if draft.case is not None}
        changed = {case for case, cells in rows.items() if not self._table.agrees_with(case, cells)}
        cases_of_files = {file: draft.case for draft in drafts for file in sorted(draft.folder.iterdir())}
        # An earlier file of a case whose numbers have changed would contradict its new rows.
        outdated = [name for name, entry in self._written.items() if entry.case in changed]
        table, scratch = self._table, new_draft(self.folder)
        if changed or not self._columns.is_optional:
            self._check_table()
            table = (QuantityTable() if self._starts_anew() else table).updated(self._columns.header, rows)
            outdated += [name for name, entry in self._written.items() if entry.case is None]
        if table is not self._table and table.rows:
            table.write(scratch / TABLE)
            cases_of_files[scratch / TABLE] = None

        new = {file.name: Written(case, _stamp_of(file)) for file, case in cases_of_files.items()}
        replaced = list(dict.fromkeys([*filter(self._is_as_written, outdated), *new]))
        for name in replaced:
            self._check_replaceable(name)
        written = {name: entry for name, entry in self._written.items() if name not in replaced} | new
        listed = {name: asdict(entry) for name, entry in written.items()}
        (scratch / LIST).write_text(json.dumps({"format_version": FORMAT_VERSION, "files": listed}))
        # The table goes first and comes last, so that it never stands beside the fields of another prediction.
        replaced.sort(key=lambda name: name != TABLE)
        moves = [(file, self.folder / file.name) for file in (scratch / LIST, *cases_of_files)]
        publish(self.folder, moves, [self.folder / name for name in (*replaced, LIST)])
        self._written, self._table, self._published_at = written, table, time.monotonic()
        self.has_new_rows |= any(rows.values())
        return [self.folder / name for name in new if name != TABLE]

    def _starts_anew(self) -> bool:
        """Return whether no earlier row is kept. A sweep shares its table with no other command."""
        return self._columns.is_sweep or self._table.header[1:2] == [DESIGN]

    def _look_around(self, names: Sequence[str]) -> None:
        self._written = _read_list(self.folder)
        for name in names:
            self._check_replaceable(name)
        if self._is_as_written(TABLE):
            self._table = QuantityTable.read(self.folder / TABLE)
        if not self._columns.is_optional:
            self._check_table()

    def _check_table(self) -> None:
        """Raise unless the new rows fit into the earlier table, or that may be replaced."""
        fits = self._table.header == self._columns.header and not self._starts_anew()
        if self._table.rows and not fits and not self._overwrite:
            raise exists_already(self.folder / TABLE, _FLAG)

    def _is_as_written(self, name: str) -> bool:
        path = self.folder / name
        return name in self._written and os.path.lexists(path) and _stamp_of(path) == self._written[name].stamp

    def _check_replaceable(self, name: str) -> None:
        path = self.folder / name
        if not os.path.lexists(path):
            return
        self._inputs.check_apart(path, _FLAG)
        if not self._is_as_written(name):
            problem = "has been solved or edited, and " if name in self._written else ""
            remedy = f"Remove it, or choose another {_FLAG}."
            raise UserError(f"{path} {problem}is data, not an earlier prediction that may be replaced. {remedy}")
        if name != TABLE and not self._overwrite:
            raise exists_already(path, _FLAG)


@dataclass(frozen=True)
class Written:
    """One file or folder of a ``case``, or with None one that is about all cases."""

    case: str | None
    stamp: str


def _stamp_of(path: Path) -> str:
    """Return text that changes when a file is edited, replaced or added, but not when ``path`` is moved."""
    states = []
    for entry in sorted((path, *path.rglob("*"))):
        status = entry.lstat()
        state = (entry.is_symlink(),) if entry.is_dir() else (status.st_size, status.st_mtime_ns)
        states.append((entry.relative_to(path).as_posix(), *state))
    return digest(repr(states))


def _read_list(folder: Path) -> dict[str, Written]:
    """Return the entries of ``folder`` by name. A damaged list has none, so that nothing is replaced on its word."""
    present = set(os.listdir(folder)) if os.path.isdir(folder) else set()
    try:
        listed = read_cache(folder / LIST, FORMAT_VERSION)["files"]
        return {name: Written(**entry) for name, entry in listed.items() if name in present}
    except (KeyError, TypeError, AttributeError):
        return {}
