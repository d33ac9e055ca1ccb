"""A folder of generated cases, which several commands may fill one after another."""

import json
from dataclasses import dataclass
from pathlib import Path

from eddyform.core.atomic import write_text
from eddyform.core.drafts import drafting
from eddyform.core.errors import UserError
from eddyform.generation.problem import Problem
from eddyform.sources.cases import RESULTS_TABLE

FORMAT_VERSION = 1
_RECORD = ".eddyform_generate"
_CASE_RESULTS = ".eddyform_results"


@dataclass(frozen=True, kw_only=True)
class Series:
    """Makes ``case_<seed>`` in ``folder``, which must be claimed. A case appears only when it is whole."""

    folder: Path
    problem: Problem

    def begin(self) -> None:
        """Note the settings in the folder, unless it has cases that were made in another way."""
        flags = self.problem.flags()
        if any(self.folder.glob("case_*")) and (earlier := self._recorded_flags()) != flags:
            if earlier is None:
                raise UserError(f"{self.folder} holds cases that eddyform generate did not make. Choose a new folder.")
            raise UserError(f"the cases in {self.folder} were made with {earlier}. Give the same, or a new folder.")
        write_text(self.folder / _RECORD, json.dumps({"format_version": FORMAT_VERSION, "flags": flags}))

    def __call__(self, case: str) -> None:
        with drafting(self.folder, self.folder / case) as draft:
            # Each case keeps its own, so that workers share no file and a killed command loses nothing.
            if results := self.problem.make(int(case.removeprefix("case_")), draft):
                (draft / _CASE_RESULTS).write_text(json.dumps(results))

    def gather_results(self) -> None:
        """Write the table of the results of all finished cases, if they have any."""
        files = sorted(self.folder.glob(f"case_*/{_CASE_RESULTS}"), key=lambda file: (len(str(file)), file))
        if rows := [{"case": file.parent.name} | json.loads(file.read_bytes()) for file in files]:
            lines = [list(rows[0]), *(row.values() for row in rows)]
            write_text(self.folder / RESULTS_TABLE, "".join(",".join(map(str, line)) + "\n" for line in lines))

    def _recorded_flags(self) -> str | None:
        try:
            return str(json.loads((self.folder / _RECORD).read_bytes())["flags"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
