"""What the commands and the Python functions that choose designs have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from eddyform.core.errors import DataError, UserError
from eddyform.designs.optimum import Bounds, Search
from eddyform.designs.suggestion import suggest_cases, suggest_designs
from eddyform.designs.table import Design, combined, is_design_table, read_designs
from eddyform.inference.inputs.arrays import check_names
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.outputs.quantity_table import Row
from eddyform.run.opening import ModelChoice
from eddyform.sources.layout import Layout


def suggestions(
    model: ModelChoice, candidates: Path, layout: Layout | None, values: Mapping[str, Sequence[float]], count: int
) -> list[Row]:
    """Rank the ``candidates``, each with every combination of the ``values``, and return the best ``count``."""
    if not candidates.exists():
        raise DataError(f"{candidates} does not exist. Give a folder of unsolved cases, or a table of designs.")
    predictor = model.open_knowing_its_cases(required=True)
    check_names("parameter", values, predictor.spec.parameters)
    if layout is None and is_design_table(candidates, predictor):
        return suggest_designs(predictor, combined(read_designs(candidates, predictor), values), count)
    inputs = InputCases(predictor=predictor, path=candidates, layout=layout)
    return suggest_cases(inputs, combined([Design()], values), count)


def optimum(
    model: ModelChoice,
    cases: Path | None,
    layout: Layout | None,
    *,
    minimize: str | None,
    maximize: str | None,
    constraints: Sequence[str],
    bounds: Bounds,
    parameters: Mapping[str, float],
    integers: Sequence[str],
) -> tuple[Row, set[str]]:
    """Return the best design, and the columns of its quantities that a table leaves out."""
    if (minimize is None) == (maximize is None):
        raise UserError("give one formula, either to minimize or to maximize.")
    predictor = model.open_knowing_its_cases(required=False)
    inputs = InputCases(predictor=predictor, path=cases, layout=layout) if cases else model.any_training_case(predictor)
    search = Search(
        inputs=replace(inputs, parameters=parameters),
        objective=minimize or maximize or "",
        is_maximum=minimize is None,
        bounds=bounds,
        constraints=constraints,
        integers=integers,
    )
    return search.run(), predictor.quantities.columns.keys() - predictor.quantities.main_columns
