"""Files of arrays as mappings of variables, which are read only where they are indexed."""

import json
import pickle
import struct
import zipfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from eddyform.core.errors import DataError
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.sources.formats.arrays import matlab_files, netcdf_files
from eddyform.sources.formats.arrays.variables import Archive, Variable, numeric_attributes
from eddyform.sources.formats.stored_arrays import MappedArray, StoredArray, read_header
from eddyform.sources.reading import reading

LONE_KEY = "array"
"""The key of a file that is one array without a name."""
# Before the key of an array whose own name is taken, as when a field and a parameter are both called T.
FIELD_PREFIX, PARAMETER_PREFIX = "field:", "parameter:"
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")


def open_archive(file: Path, matlab_as_hdf5: bool = False) -> Archive:
    """Open a file. With ``matlab_as_hdf5``, one of MATLAB 7.3 has its axes as HDF5 shows them, in reverse."""
    suffix = file.suffix.lower()
    with reading(file, f"a readable {suffix} file"):
        if suffix == ".npy":
            if (array := StoredArray(file)).dtype.hasobject:
                raise _pickled(file)
            return {LONE_KEY: Variable(array)}
        if suffix == ".npz":
            return _npz(file)
        if suffix in (".pt", ".pth"):
            return _torch(file)
        if suffix == ".zarr":
            return netcdf_files.open_zarr(file)
        if suffix in _NETCDF_SUFFIXES and not h5py.is_hdf5(file):
            return netcdf_files.open_classic_netcdf(file)
        if suffix in _NETCDF_SUFFIXES and _has_dimension_scales(file):
            return netcdf_files.open_netcdf4(file)
        if suffix == ".mat" and not h5py.is_hdf5(file):
            return matlab_files.open_version_5(file)
        if matlab_files.is_version_73(file) and not matlab_as_hdf5:
            return matlab_files.open_version_73(file)
        return _hdf5(file)


def _pickled(where: object) -> DataError:
    cause = "holds pickled Python objects, which can run code and are never loaded, or is damaged"
    return DataError(f"{where} {cause}. Save plain arrays or tensors of numbers instead.")


class _Member:
    """An array in a .npz file: read in parts if it is stored as it is, and whole on first use if it is compressed."""

    def __init__(self, file: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._file, self._info = file, info
        with archive.open(info) as stream:
            self.shape, _, self.dtype = read_header(stream)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._values[index]

    @cached_property
    def _values(self) -> np.ndarray | StoredArray:
        if self._info.compress_type != zipfile.ZIP_STORED or self._info.file_size < 2**16:
            with zipfile.ZipFile(self._file) as archive, archive.open(self._info) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)
        # np.load reads a member of a .npz whole. It follows 30 bytes that end with the lengths of two more parts.
        with self._file.open("rb") as raw:
            raw.seek(self._info.header_offset + 26)
            start = self._info.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
        return StoredArray(self._file, start)


def _npz(file: Path) -> Archive:
    with zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        arrays = {info.filename.removesuffix(".npy"): _Member(file, archive, info) for info in members}
    units = _units_by_key(arrays)
    arrays = {key: array for key, array in arrays.items() if not (units and key == UNITS_KEY)}
    return {key: Variable(array, {"units": units.get(key) or ""}) for key, array in arrays.items()}


def _units_by_key(arrays: dict[str, _Member]) -> dict[str, str | None]:
    """Return the units that a prediction was written with. Another program's array of that name gives none."""
    if UNITS_KEY not in arrays or arrays[UNITS_KEY].shape or arrays[UNITS_KEY].dtype.kind != "U":
        return {}
    try:
        stated = StatedUnits(**json.loads(str(arrays[UNITS_KEY][()])))
    except (ValueError, TypeError):
        return {}
    units = {"pos": stated.length, "time": stated.time}
    for prefix, named in ((FIELD_PREFIX, stated.fields), (PARAMETER_PREFIX, stated.parameters)):
        units |= {prefix + name if prefix + name in arrays else name: unit for name, unit in named.items()}
    return units


def _has_dimension_scales(file: Path) -> bool:
    with h5py.File(file, "r") as root:
        return bool(root.visititems(lambda _, item: "DIMENSION_LIST" in item.attrs or None))


def _hdf5(file: Path) -> Archive:
    root = h5py.File(file, "r")
    archive = numeric_attributes(root.attrs, "")
    names: list[str] = []
    root.visit(names.append)
    for name in names:
        if isinstance(item := root[name], h5py.Group):
            archive |= numeric_attributes(item.attrs, name)
        elif isinstance(item, h5py.Dataset):
            variable = Variable(item, item.attrs, _dimensions(item))
            if not variable.text("NAME").startswith("This is a netCDF dimension but not a netCDF variable"):
                archive[name] = variable
    return archive


def _dimensions(dataset: Any) -> tuple[str, ...] | None:
    """Return the names of the dimension scales, if each axis has one."""
    if "DIMENSION_LIST" in dataset.attrs and all(len(scales) for scales in dataset.dims):
        return tuple(scales[0].name.rpartition("/")[2] for scales in dataset.dims)
    return (dataset.name.rpartition("/")[2],) if dataset.is_scale and dataset.ndim == 1 else None


def _torch(file: Path) -> Archive:
    try:
        loaded = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise _pickled(file) from error
    arrays = _flattened(loaded if isinstance(loaded, Mapping) else {LONE_KEY: loaded}, "")
    return {key: Variable(MappedArray(file, values)) for key, values in arrays}


def _flattened(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in values.items():
        if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor | Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        elif isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
        else:
            yield f"{prefix}{key}", np.asarray(value)
