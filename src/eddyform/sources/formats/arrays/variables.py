"""A stored array with what its file says about it: its dimensions, its unit, and how its values are encoded."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from eddyform.files.text import decode_text

_NETCDF_UNWRITTEN = 9.969209968386869e36  # what NetCDF puts into floats that were never written
_MARKS = ("_FillValue", "missing_value")
_RANGES = ("valid_range", "valid_min", "valid_max")


@dataclass(eq=False)
class Variable:
    """An array that is read only where it is indexed, and decoded as the CF conventions say. What is missing is NaN.

    Attributes:
        values: The stored ones, with ``shape``, ``dtype`` and NumPy's basic indexing.
        dtype: The stored type.
        dimensions: The name of each axis, where the file has them.
        is_attribute: It is a number that describes a group of the file.
        is_matrix: It comes from MATLAB, where a vector has the shape (1, n) or (n, 1).
        lacking_chunks: Returns which part of the array is not stored, and would be read as a number, if any.
    """

    values: Any
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dimensions: tuple[str, ...] | None = None
    is_attribute: bool = False
    is_matrix: bool = False
    is_netcdf: bool = False

    def __post_init__(self) -> None:
        self.shape: tuple[int, ...] = tuple(self.values.shape or ())
        self.dtype: np.dtype[Any] = self.values.dtype
        self.lacking_chunks: Callable[[], str | None] = lambda: None
        self.size = math.prod(self.shape)
        # An HDF5 dataset without a shape holds nothing.
        self.is_numeric = self.dtype.kind in "biuf" and self.values.shape is not None

    def __getitem__(self, index: Any) -> np.ndarray:
        stored = self._with_sign(np.asarray(self.values[index]))
        if not (self.is_packed or self.may_be_missing):
            return stored
        values = stored
        if self.is_packed:
            scale, offset = (self._numbers(name) for name in ("scale_factor", "add_offset"))
            values = stored.astype(np.float64) * (scale[0] if scale.size else 1) + (offset[0] if offset.size else 0)
        missing = self._missing(stored, values)
        return np.asarray(np.where(missing, np.nan, values) if missing.any() else values)

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1 or (self.is_matrix and len(self.shape) == 2 and 1 in self.shape)

    def text(self, name: str) -> str:
        """Return the attribute ``name``, or an empty string if it is absent or no text."""
        values = np.ravel(self.attributes.get(name, ""))
        if len(values) != 1 or not isinstance(values[0], str | bytes):
            return ""
        return (decode_text(values[0]) if isinstance(values[0], bytes) else str(values[0])).strip()

    @cached_property
    def unit(self) -> str | None:
        """Return the unit, without the date that a time counts from or the direction of a longitude or latitude."""
        unit = (self.text("units") or self.text("unit") or self.text("Units")).partition(" since ")[0].strip()
        if unit.lower().removeprefix("degrees").removeprefix("degree") in ("_east", "_north", "_e", "_n"):
            return "degrees"
        return None if unit.lower() in ("", "-", "none", "unknown") else unit

    @cached_property
    def is_packed(self) -> bool:
        return self.is_numeric and ("scale_factor" in self.attributes or "add_offset" in self.attributes)

    @cached_property
    def may_be_missing(self) -> bool:
        is_marked = any(name in self.attributes for name in (*_MARKS, *_RANGES))
        return self.is_numeric and (is_marked or (self.is_netcdf and self.dtype.kind == "f"))

    def is_marked_missing(self, value: float) -> bool:
        return any(value in self._as_stored(name) for name in _MARKS)

    @property
    def marked_by(self) -> str:
        """Say what marks a value as missing, for messages."""
        stated = [name for name in (*_MARKS, *_RANGES) if name in self.attributes]
        rules = [f"{name} {' '.join(f'{number:g}' for number in self._numbers(name))}" for name in stated]
        return ", ".join(rules) or "NaN, or never written"

    def _numbers(self, name: str) -> np.ndarray:
        numbers = np.ravel(self.attributes.get(name, ()))
        return numbers if numbers.dtype.kind in "biuf" else numbers.astype(np.float64)  # some are written as text

    def _with_sign(self, stored: np.ndarray) -> np.ndarray:
        """Restore unsigned integers, which classic NetCDF stores as signed ones with a mark."""
        is_unsigned = stored.dtype.kind == self.dtype.kind == "i" and self.text("_Unsigned").lower() == "true"
        return stored.astype(f"u{self.dtype.itemsize}") if is_unsigned else stored

    def _as_stored(self, name: str) -> np.ndarray:
        """Return an attribute in the type of the values, since 1e20 differs between single and double precision."""
        numbers = self._numbers(name)
        with np.errstate(over="ignore"):
            return numbers.astype(self.dtype) if self.dtype.kind == "f" else self._with_sign(numbers)

    def _missing(self, stored: np.ndarray, unpacked: np.ndarray) -> np.ndarray:
        missing = np.zeros(stored.shape, bool)
        for name in _MARKS:
            missing |= np.isin(stored, self._as_stored(name))
        if self.is_netcdf and self.dtype.kind == "f" and self.dtype.itemsize >= 4:
            missing |= stored == self.dtype.type(_NETCDF_UNWRITTEN)
        for name in _RANGES:
            if not (bounds := self._as_stored(name)).size:
                continue
            # Bounds are meant for the packed values, unless they are floats beside integers, as in NCEP's files.
            compared = unpacked if bounds.dtype.kind == "f" and self.dtype.kind != "f" else stored
            if name != "valid_max":
                missing |= compared < bounds[0]
            if name != "valid_min":
                missing |= compared > bounds[-1]
        return missing


Archive = dict[str, Variable]
"""The arrays of a file by their keys. Keys in groups are joined by a slash."""


def numeric_attributes(attributes: Mapping[str, Any], group: str) -> Archive:
    """Return the attributes of ``group`` that are one number each. The group of the whole file has no name."""
    archive = {}
    for name, value in attributes.items():
        is_number = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
        is_bookkeeping = name.startswith(("_Netcdf4", "_nc3_", "geospatial_"))
        if is_number and not is_bookkeeping and np.asarray(value).dtype.kind in "biuf":
            archive[f"{group}/{name}".lstrip("/")] = Variable(np.asarray(value), is_attribute=True)
    return archive
