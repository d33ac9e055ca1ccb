"""A folder of generated cases, which several commands may fill one after another."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from eddyform.core.errors import UserError
from eddyform.files.atomic import drafting, write_files, write_text
from eddyform.files.text import joined_rows, split_cells
from eddyform.generation.problem import Problem
from eddyform.sources.cases import RESULTS_TABLE
from eddyform.sources.formats.tables.table_headers import name_and_unit

FORMAT_VERSION = 1
_RECORD = ".eddyform_generate"
_CASE = "case"
_CASE_RESULTS = ".eddyform_results"


@dataclass(frozen=True, kw_only=True)
class Series:
    """Makes ``case_<seed>`` in ``folder``, which must be claimed. A case appears only when it is whole."""

    folder: Path
    problem: Problem

    def begin(self) -> None:
        """Note the settings in the folder, unless it has cases that were made in another way."""
        flags = self.problem.flags()
        try:
            earlier = str(json.loads((self.folder / _RECORD).read_bytes())["flags"])
        except (OSError, ValueError, KeyError, TypeError):
            earlier = None
        if any(self.folder.glob("case_*")) and earlier != flags:
            if earlier is None:
                raise UserError(f"{self.folder} holds cases that eddyform generate did not make. Choose a new folder.")
            raise UserError(f"the cases in {self.folder} were made with {earlier}. Give the same, or a new folder.")
        if earlier is None and os.path.lexists(self._table):
            raise UserError(f"{self._table} is a table that eddyform generate did not make. Choose a new folder.")
        self._read_table()  # refuse a table that cannot take results before any case is solved
        write_text(self.folder / _RECORD, json.dumps({"format_version": FORMAT_VERSION, "flags": flags}))

    def __call__(self, case: str) -> None:
        with drafting(self.folder, self.folder / case) as draft:
            # Each case keeps its own results, so that workers share no file and a killed command loses nothing.
            if results := self.problem.make(int(case.removeprefix("case_")), draft):
                (draft / _CASE_RESULTS).write_text(json.dumps(results))

    def gather_results(self) -> None:
        """Add the results of all finished cases to the table. Cells that are filled already stay as they are."""
        files = sorted(self.folder.glob(f"case_*/{_CASE_RESULTS}"), key=lambda file: (len(str(file)), file))
        earlier = self._read_table()
        header, *rows = map(list, earlier)
        names = _column_names(header)
        by_case = {row[names.index(_CASE)].strip(): row for row in rows if row}
        for file in files:
            case = file.parent.name
            if case not in by_case:
                by_case[case] = []
                rows.append(by_case[case])
            for name, value in ({_CASE: case} | json.loads(file.read_bytes())).items():
                if name not in names:
                    names.append(name)
                    header.append(name)
                row = by_case[case]
                row += [""] * (len(header) - len(row))
                row[names.index(name)] = row[names.index(name)] or str(value)
        if [header, *rows] != earlier:
            text = joined_rows([header, *(row + [""] * (len(header) - len(row)) for row in rows if row)])
            write_files({self._table: lambda file: file.write(text.encode(errors="surrogateescape"))})

    @property
    def _table(self) -> Path:
        return self.folder / RESULTS_TABLE

    def _read_table(self) -> list[list[str]]:
        """Return the header and the rows, with any bytes that are not UTF-8 kept. Raise if no row can be added."""
        if not self._table.exists():
            return [[_CASE]]
        header, *rows = split_cells(self._table.read_bytes().decode(errors="surrogateescape")) or [[_CASE]]
        if _CASE not in _column_names(header) or any(row and len(row) != len(header) for row in rows):
            wanted = f"commas, a column '{_CASE}' and as many cells in each row as in the first"
            raise UserError(f"results cannot be added to {self._table}. Save it with {wanted}, or move it away.")
        return [header, *rows]


def _column_names(header: list[str]) -> list[str]:
    """Return the names without the units and the byte order mark that a user's spreadsheet may have added."""
    return [name_and_unit(cell.removeprefix("\ufeff").strip())[0] for cell in header]
