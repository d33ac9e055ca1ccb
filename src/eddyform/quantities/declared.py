"""The quantities that a run file declares, as the columns of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.schema import OfRole
from eddyform.fields.formula import parameters_in
from eddyform.quantities.force import COEFFICIENT, Force
from eddyform.quantities.quantity import FieldQuantity, RegionValues, channels_of_field
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean, Minimum, PointValue


@dataclass(frozen=True, kw_only=True)
class Result:
    """A ``column`` of the cases' results, by default that of its own name. The model has a head that predicts it."""

    column: str | None = None


Quantity = FieldQuantity | Result
QuantityNode = Annotated[Quantity, OfRole("quantity")]

_KINDS: dict[str, Any] = {
    **{"force": Force, "integral": Integral, "mean": Mean, "maximum": Maximum, "minimum": Minimum},
    **{"flux": Flux, "point_value": PointValue, "result": Result},
}


def node_of(quantity: Quantity) -> dict[str, Any]:
    """A quantity as it is saved with the weights."""
    kind = next((kind for kind, own in _KINDS.items() if type(quantity) is own), None)
    if kind is None:
        raise SettingError("quantities", f"cannot save a {type(quantity).__name__}. Choose from: {', '.join(_KINDS)}.")
    return {"kind": kind, **asdict(quantity)}


class Quantities:
    """Those of ``spec``. Raises SettingError if one does not fit the fields of its region.

    Attributes:
        of_fields: Those that follow from fields, by name.
        results: The column of the results for each of the others.
        columns: The quantity that each column of the table belongs to.
    """

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec
        self.of_fields: dict[str, FieldQuantity] = {}
        self.results: dict[str, str] = {}
        self.columns: dict[str, str] = {}
        for name, node in spec.quantities.items():
            quantity = _KINDS[node["kind"]](**{key: value for key, value in node.items() if key != "kind"})
            if isinstance(quantity, Result):
                self.results[name], parts = quantity.column or name, [""]
            else:
                self.of_fields[name] = quantity
                try:
                    parts = quantity.parts(self.spec_for(quantity))
                except SettingError as error:
                    raise SettingError("quantities", f"{name}.{error}") from error
            for column in (f"{name}/{part}" if part else name for part in parts):
                if column in ("case", "time", *self.columns):
                    raise SettingError("quantities", f"the column '{column}' is taken. Rename the quantity {name}.")
                self.columns[column] = name

    @property
    def parameters(self) -> list[str]:
        """Those that the formulas of the quantities, the scales and the boundaries read."""
        spec = self.spec
        scales = [scale for own in (spec, *spec.regions.values()) for scale in own.scales.values()]
        formulas = [*scales, *spec.result_scales.values()]
        formulas += [str(formula) for each in self.of_fields.values() for formula in each.formulas]
        formulas += [str(formula) for patch in spec.boundaries.values() for formula in patch.formulas]
        return list(dict.fromkeys(name for formula in formulas for name in parameters_in(formula)))

    def field_region(self, quantity: FieldQuantity) -> str | None:
        """The region whose fields it reads. A wall on which none is predicted takes the values beside it."""
        own = self.spec.regions.get(quantity.region or "")
        return quantity.region if own is not None and own.fields else None

    @property
    def read_main_region(self) -> bool:
        """Whether some quantity is taken from the fields of the main region."""
        return any(self.field_region(quantity) is None for quantity in self.of_fields.values())

    def spec_for(self, quantity: FieldQuantity) -> DataSpec:
        return self.spec if (region := self.field_region(quantity)) is None else self.spec.regions[region]

    def computed(self, name: str, values: RegionValues) -> dict[str, Tensor]:
        """[B] for each column of one of ``of_fields``."""
        return dict(zip(self.columns_of(name), self.of_fields[name](values).values(), strict=True))

    def columns_of(self, name: str) -> list[str]:
        return [column for column, owner in self.columns.items() if owner == name]

    def scales_of(self, columns: Sequence[str]) -> Mapping[str, str]:
        """The formula to which each column is in proportion, for those that have one."""
        scales = dict(self.spec.result_scales)
        for column in columns:
            if (quantity := self.of_fields.get(self.columns[column])) and not column.endswith(COEFFICIENT):
                spec = self.spec_for(quantity)
                if scale := spec.scales.get(channels_of_field(spec, "field", quantity.fields[0])[0]):
                    scales[column] = scale
        return scales
