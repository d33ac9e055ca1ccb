"""Finding a setting that varies among the cases, though nothing that a model reads tells its value."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from eddyform.datasets.checks.repeats import Group, grouped, settings_of
from eddyform.datasets.fitting.constants import stated_values
from eddyform.sources.source import is_listed
from eddyform.sources.survey.case_summary import CaseSummary

# Unlike a total load or the axis of a rotor, these do not follow from a shape.
_PROPERTY = re.compile(r"kinematic_viscosity|DT|the deck: section \d+ \*.*|thermophysicalProperties: mixture\..*")
_VARIES = 1e-3
_SPARE_CASES = 4  # beyond the coefficients of a fit, for its failure to mean something
_UNEXPLAINED = 0.5  # of a property's variance


def hidden_settings(
    cases: Sequence[CaseSummary], parameters: Sequence[str], alike_to_model: Sequence[Group], *, has_given_fields: bool
) -> Iterator[str]:
    """Yield a message for each such setting. The groups ``alike_to_model`` have equal inputs and different results."""
    with_equal_parameters = grouped(cases, lambda case: settings_of(case, parameters))
    for name, values in stated_values(cases).items():
        is_property = bool(_PROPERTY.fullmatch(name))
        if not (is_property or is_listed(name)) or np.isnan(values).any() or not _varies(values):
            continue
        value_in = {case.name: value for case, value in zip(cases, values, strict=True)}
        needs_parameter = is_property and not has_given_fields
        groups = with_equal_parameters if needs_parameter else alike_to_model
        witnesses = next((group for group in groups if _varies([value_in[case.name] for case in group])), None)
        if witnesses is None and needs_parameter and _is_unexplained(values, cases, parameters):
            witnesses = list(cases)
        if witnesses is not None:
            names = sorted((case.name for case in witnesses), key=value_in.__getitem__)
            ends = " and ".join(f"{value_in[case]:.6g} in {case}" for case in (names[0], names[-1]))
            yield (
                f"the files state {name} = {ends}, and no parameter tells a model so. Add it to parameters.csv, or "
                "leave out the cases that differ."
            )


def _varies(values: Sequence[float] | np.ndarray) -> bool:
    return bool(np.ptp(values) > _VARIES * np.abs(values).max())


def _is_unexplained(values: np.ndarray, cases: Sequence[CaseSummary], parameters: Sequence[str]) -> bool:
    """Return whether ``values`` follow neither from a numbered choice, nor from a parabola or a power law."""
    columns = np.array([[case.parameters[name] for case in cases] for name in parameters]).reshape(-1, len(cases))
    for column in columns:
        choices = set(column)
        if len(choices) < len(cases) and not any(_varies(values[column == choice]) for choice in choices):
            return False
    standard = (columns - columns.mean(axis=1, keepdims=True)) / (columns.std(axis=1, keepdims=True) + 1e-300)
    fits = [(np.vstack([standard, standard**2]), values)]
    if (values > 0).all():
        fits.append((np.vstack([np.log(columns[(columns > 0).all(axis=1)]), standard]), np.log(values)))
    for inputs, target in fits:
        design = np.vstack([np.ones(len(cases)), inputs]).T
        residual = target - design @ np.linalg.lstsq(design, target, rcond=None)[0]
        if len(cases) < design.shape[1] + _SPARE_CASES or residual.var() < _UNEXPLAINED * target.var():
            return False
    return True
