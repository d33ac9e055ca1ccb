"""MATLAB's files as archives, with the axes in the order in which MATLAB shows them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.arrays.variables import Archive, Variable

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {name: name for name in _INTEGERS}
_NO_NUMBERS = Variable(np.array(None))


def is_version_73(file: Path) -> bool:
    """Tell whether MATLAB has written this HDF5 file. MATLAB's header stands before the header of HDF5."""
    if file.suffix.lower() != ".mat" or not h5py.is_hdf5(file):
        return False
    with file.open("rb") as stream:
        return stream.read(6) == b"MATLAB"


def open_version_73(file: Path) -> Archive:
    root = h5py.File(file, "r")
    names: list[str] = []
    root.visit(names.append)
    archive = {}
    for name in names:
        # What cell arrays and objects refer to is kept under names such as #refs#.
        if name.startswith("#") or not isinstance(dataset := root[name], h5py.Dataset):
            continue
        # Text and sparse matrices are stored as numbers, and an empty array as its shape.
        is_plain = Variable(dataset, dataset.attrs).text("MATLAB_class") in ("", *_TYPES)
        if is_plain and "MATLAB_empty" not in dataset.attrs and "MATLAB_sparse" not in dataset.parent.attrs:
            archive[name] = Variable(_Reversed(dataset), is_matrix=True)
        else:
            archive[name] = _NO_NUMBERS
    return archive


def open_version_5(file: Path) -> Archive:
    """Open a file of the versions 4 to 7. An array is read whole when it is first used."""
    from scipy.io import whosmat  # takes half a second

    archive: Archive = {}
    for name, shape, kind in whosmat(file):
        if kind == "struct":
            archive |= _members(name, _load(file, name))
        elif kind in _TYPES and 0 not in shape:
            archive[name] = Variable(_Matrix(file, name, shape, np.dtype(_TYPES[kind])), is_matrix=True)
        elif not name.startswith("__"):
            archive[name] = _NO_NUMBERS
    return archive


def _load(file: Path, name: str) -> Any:
    from scipy.io import loadmat

    return loadmat(file, variable_names=[name])[name]


def _members(key: str, value: Any) -> Archive:
    """Return the arrays in a struct. The structs of an array are numbered from 1, as in ``runs/1/u``."""
    if not isinstance(value, np.ndarray) or not value.size:
        return {key: _NO_NUMBERS}
    if value.dtype.names is None:
        return {key: Variable(value, is_matrix=True)}
    archive: Archive = {}
    for number, struct in enumerate(value.ravel(order="F"), 1):
        for name in value.dtype.names:
            archive |= _members(f"{key}/{name}" if value.size == 1 else f"{key}/{number}/{name}", struct[name])
    return archive


class _Reversed:
    """A dataset of HDF5, which sees the axes of MATLAB's column-major arrays in the reverse order."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape[::-1], dataset.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        whole = (*index, *[slice(None)] * (len(self.shape) - len(index)))
        return np.asarray(self._dataset[whole[::-1]]).T


class _Matrix:
    def __init__(self, file: Path, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._name, self.shape, self.dtype = file, name, shape, dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        # MATLAB stores doubles that happen to be whole numbers as small integers.
        return np.array(self._values[index], dtype=self.dtype)

    @cached_property
    def _values(self) -> np.ndarray:
        values = _load(self._file, self._name)
        if not isinstance(values, np.ndarray) or values.dtype.kind == "c":
            remedy = "Save full arrays, with real and imaginary parts apart, or leave it out of layout.fields."
            raise DataError(f"{self._file}: '{self._name}' is complex or sparse. {remedy}")
        return values
