"""The quantities that a run file declares, as the columns of a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Annotated, Any

import torch
from torch import Tensor

from eddyform.batch.natural_units import Parameters, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import OfRole
from eddyform.fields.formula import computed, formula_problems, parameters_in, with_backticks
from eddyform.quantities.force import COEFFICIENT, Force, SettledForce, main_columns
from eddyform.quantities.quantity import FieldQuantity, RegionValues, channels_of_field
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean, Minimum, PointValue


@dataclass(frozen=True, kw_only=True)
class Result:
    """A ``column`` of the cases' results, by default that of its own name. The model has a head that predicts it."""

    column: str | None = None


@dataclass(frozen=True, kw_only=True)
class Calculated:
    """A ``formula`` of the parameters and of the columns of the quantities before it, as `wing/lift / wing/drag`."""

    formula: str


MAIN_COLUMNS = "main_columns"
"""The key under which a run's summary and its coverage record ``Quantities.main_columns``."""
Quantity = FieldQuantity | Result | Calculated
QuantityNode = Annotated[Quantity, OfRole("quantity")]

_KINDS: dict[str, Any] = {
    **{"force": SettledForce, "integral": Integral, "mean": Mean, "maximum": Maximum, "minimum": Minimum},
    **{"flux": Flux, "point_value": PointValue, "result": Result, "formula": Calculated},
}


def node_of(quantity: Quantity) -> dict[str, Any]:
    """Return a quantity as it is saved with the weights."""
    kind_of_class = {kind_class: kind for kind, kind_class in _KINDS.items()} | {Force: "force"}
    kind = kind_of_class.get(type(quantity))
    if kind is None:
        raise SettingError("quantities", f"cannot save a {type(quantity).__name__}. Choose from: {', '.join(_KINDS)}.")
    return {"kind": kind, **asdict(quantity)}


def quantity_of(node: Mapping[str, Any]) -> Any:
    """Return the quantity that ``node_of`` has saved."""
    return _KINDS[node["kind"]](**{key: value for key, value in node.items() if key != "kind"})


class Quantities:
    """The quantities of ``spec``. Raises SettingError if one does not fit the fields of its region.

    Attributes:
        of_fields: The quantities that follow from fields, by name. One on a list of regions has one for each.
        summands: The names in ``of_fields`` that make up each such quantity.
        results: The column of the results for each quantity that does not follow from fields.
        formulas: The formula of each quantity that follows from others.
        columns: The quantity that each column of the table belongs to.
        units: The unit of each column, where the files state it.
    """

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec
        self.of_fields: dict[str, FieldQuantity] = {}
        self.summands: dict[str, list[str]] = {}
        self.results: dict[str, str] = {}
        self.formulas: dict[str, str] = {}
        self.columns: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self._columns_of: dict[str, list[str]] = {}
        for name, node in spec.quantities.items():
            quantity = quantity_of(node)
            if isinstance(quantity, Result):
                self.results[name] = quantity.column or name
                self._add_column(name, name, spec.result_units.get(self.results[name]))
                continue
            if isinstance(quantity, Calculated):
                self._add_formula(name, quantity.formula)
                continue
            is_list = quantity.regions != [quantity.region]
            self.summands[name] = [f"{name} on {region}" for region in quantity.regions] if is_list else [name]
            for summand, region in zip(self.summands[name], quantity.regions, strict=True):
                self.of_fields[summand] = replace(quantity, region=region)
                region_spec = self.spec_for(self.of_fields[summand])
                try:
                    parts = quantity.parts(region_spec)
                except SettingError as error:
                    raise SettingError("quantities", f"{name}.{error}") from error
                self._columns_of[summand] = [f"{name}/{part}" if part else name for part in parts]
            for part, column in zip(parts, self._columns_of[summand], strict=True):
                self._add_column(column, name, quantity.unit(part, region_spec))

    def _add_formula(self, name: str, text: str) -> None:
        known = [*self.columns, *self.spec.parameters]
        formula = with_backticks(text, known)
        for mistake in formula_problems(formula):
            raise SettingError("quantities", f"{name}.formula: {mistake.message}")
        if unknown := [word for word in parameters_in(formula) if word not in known]:
            problem = f"'{unknown[0]}' is no parameter, and no column of a quantity before it"
            raise SettingError("quantities", f"{name}.formula: {problem}. {suggest(unknown[0], known)}")
        self.formulas[name] = formula
        if not (read := self.columns_read_by(name)):
            raise SettingError("quantities", f"{name}.formula: reads no quantity. {suggest('', self.columns)}")
        # Only a sum or a difference has the unit of its terms.
        units = {self.units.get(column) for column in read}
        is_a_sum = not re.search(r"[*/(]", re.sub("`[^`]*`", "", formula))
        self._add_column(name, name, units.pop() if is_a_sum and len(units) == 1 else None)

    def columns_read_by(self, name: str) -> list[str]:
        return [word for word in parameters_in(self.formulas[name]) if word in self.columns and word != name]

    def needed_for(self, names: Iterable[str]) -> list[str]:
        """Return the quantities ``names`` with all that their formulas read, in the order of their declaration."""
        needed = set(names)
        for name in reversed(self.formulas):
            if name in needed:
                needed |= {self.columns[column] for column in self.columns_read_by(name)}
        return [name for name in self.spec.quantities if name in needed]

    def with_formulas(self, columns: Mapping[str, Tensor], parameters: Parameters) -> dict[str, Tensor]:
        """Return the ``columns`` [B] in their order, with each formula that reads only those."""
        values = {column: rows for column, rows in columns.items() if column not in self.formulas}
        for name, formula in self.formulas.items():
            if all(column in values for column in self.columns_read_by(name)):
                values[name] = computed(formula, {**parameters, **values}, values[self.columns_read_by(name)[0]])
        return {column: values[column] for column in self.columns if column in values}

    def mean_of(self, members: Sequence[Mapping[str, Tensor]], parameters: Parameters) -> dict[str, Tensor]:
        """Return the mean [B] of the columns that several models give, with the formulas computed from those means."""
        means = {column: torch.stack([member[column] for member in members]).mean(dim=0) for column in members[0]}
        return self.with_formulas(means, parameters)

    def so_far(self, earlier: Mapping[str, Tensor], columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the ``columns`` [B] of a step, in which an extreme ``over_time`` includes the ``earlier`` step's."""
        extremes = {name: quantity for name, quantity in self.over_time.items() if name in earlier}
        return {**columns, **{name: extremes[name].combined(earlier[name], columns[name]) for name in extremes}}

    @property
    def over_time(self) -> dict[str, Maximum]:
        firsts = {name: self.of_fields[summands[0]] for name, summands in self.summands.items()}
        return {name: first for name, first in firsts.items() if isinstance(first, Maximum) and first.over_time}

    def _add_column(self, column: str, name: str, unit: str | None = None) -> None:
        if column in ("case", "time") or column in self.columns:
            raise SettingError("quantities", f"the column '{column}' is taken. Rename the quantity {name}.")
        self.columns[column] = name
        if unit:
            self.units[column] = unit

    @property
    def main_columns(self) -> list[str]:
        """The columns that tables and plots show. The files have all columns."""
        shown = set(main_columns(list(self.columns)))
        for name, summands in self.summands.items():
            quantity = self.of_fields[summands[0]]
            if isinstance(quantity, Force):
                shown |= {f"{name}/{part}" for part in quantity.declared_parts(self.spec)}
        return [column for column in self.columns if column in shown]

    @property
    def parameters(self) -> list[str]:
        """The parameters that the formulas of the quantities, the natural units and the boundaries read."""
        spec = self.spec
        formulas = [*spec.result_scales.values(), *spec.result_references.values(), *self.formulas.values()]
        for region_spec in (spec, *spec.regions.values()):
            formulas += [*region_spec.scales_with_loads.values(), *region_spec.references.values()]
        formulas += [str(formula) for quantity in self.of_fields.values() for formula in quantity.formulas]
        formulas += [str(formula) for patch in spec.boundaries.values() for formula in patch.formulas]
        names = dict.fromkeys(name for formula in formulas for name in parameters_in(formula))
        return [name for name in names if name in spec.parameters]

    def field_region(self, quantity: FieldQuantity) -> str | None:
        """Return the region whose fields it reads. A wall without predicted fields takes the values beside it."""
        region_spec = self.spec.regions.get(quantity.region or "")
        return quantity.region if region_spec is not None and region_spec.fields else None

    @property
    def read_main_region(self) -> bool:
        """Whether some quantity is taken from the fields of the main region."""
        return any(self.field_region(quantity) is None for quantity in self.of_fields.values())

    def spec_for(self, quantity: FieldQuantity) -> DataSpec:
        region = self.field_region(quantity)
        return self.spec if region is None else self.spec.regions[region]

    def summed(self, values: Mapping[str, RegionValues]) -> dict[str, Tensor]:
        """Return [B] for each column of the quantities whose summands all have ``values``."""
        columns: dict[str, Tensor] = {}
        for summands in self.summands.values():
            if all(name in values for name in summands):
                by_summand = [self.of_fields[name](values[name]).values() for name in summands]
                for column, *parts in zip(self._columns_of[summands[0]], *by_summand, strict=True):
                    columns[column] = reduce(self.of_fields[summands[0]].combined, parts)
        return columns

    def natural_unit(self, column: str, parameters: Parameters, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reference [B] and the scale [B] of a column. ``like`` [B] has the precision."""
        references = scale_factors(self.references_of([column]), [column], parameters, like, default=0)
        return references[:, 0], scale_factors(self.scales_of([column]), [column], parameters, like)[:, 0]

    def scales_of(self, columns: Sequence[str]) -> Mapping[str, str]:
        """Return the formula to which each column is in proportion, for those that have one."""
        scales = dict(self.spec.result_scales)
        for column in columns:
            if (summands := self.summands.get(self.columns[column])) and not column.endswith(COEFFICIENT):
                quantity = self.of_fields[summands[0]]
                spec = self.spec_for(quantity)
                if scale := spec.scales_with_loads.get(channels_of_field(spec, "field", quantity.fields[0])[0]):
                    scales[column] = scale
        return scales

    def references_of(self, columns: Sequence[str]) -> Mapping[str, str]:
        """Return the formula from which each column is measured, for those that have one."""
        references = dict(self.spec.result_references)
        for column in columns:
            if summands := self.summands.get(self.columns[column]):
                quantity = self.of_fields[summands[0]]
                reference = self.spec_for(quantity).references.get(quantity.fields[0])
                if reference and quantity.keeps_the_reference:
                    references[column] = reference
        return references
