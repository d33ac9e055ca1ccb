"""Which numbers of a case were set before it was solved, where one table has those beside its results."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from eddyform.core.errors import DataError, listed
from eddyform.sources.parameters.result_names import suggested_by_name
from eddyform.sources.reading import reading

_PLAID_PROBLEM = "problem_definition/problem_infos.yaml"
_LEVELS_ABOVE_A_SAMPLE = 4  # dataset/samples/sample_0/scalars.csv
_FIGURE_OF_A_FIELD = re.compile(r"(?<![a-z])(max|min|maximum|minimum|peak|mean|avg|average|rms|out)(?![a-z])")


def parameters_among(names: Sequence[str], file: Path) -> list[str]:
    """Return the ``names`` in ``file`` that are inputs: those that the data set declares, or else by their words."""
    if (declared := _declared_inputs(file)) is not None:
        return [name for name in names if name in declared]
    roles = {name: suggested_by_name(name) for name in names}
    others = [name for name in names if roles[name] != "result"]
    # Once a table holds results, a name that says nothing may be one too.
    doubtful = ("perhaps a result", "unknown") if len(others) < len(names) else ("perhaps a result",)
    if unsure := [name for name in others if roles[name] in doubtful or _FIGURE_OF_A_FIELD.search(name.lower())]:
        problem = f"does not say whether {listed(unsure)} is set before a case is solved, or is a result"
        example = ", ".join(name for name in others if name not in unsure) or "..."
        remedy = f"List all that is set beforehand, as in layout: {{parameters: [{example}]}}. The rest are results."
        raise DataError(f"{file} {problem}. {remedy}")
    return others


def _declared_inputs(file: Path) -> list[str] | None:
    """Return the input scalars of a data set in PLAID's layout."""
    for folder in file.parents[:_LEVELS_ABOVE_A_SAMPLE]:
        if (problem := folder / _PLAID_PROBLEM).is_file():
            with reading(problem, "a readable definition of a problem"):
                declared = yaml.safe_load(problem.read_bytes()).get("input_scalars")
                return None if declared is None else list(declared)
    return None
