"""NetCDF files and Zarr stores as archives. xarray finds their variables, and ``Variable`` decodes the values."""

import math
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_extra
from eddyform.sources.formats.arrays.variables import Archive, Variable, numeric_attributes
from eddyform.sources.formats.stored_arrays import MappedArray


def open_netcdf4(file: Path) -> Archive:
    import_extra("h5netcdf", "netcdf", "Reading NetCDF-4 files")
    return _archive(_xarray().open_groups(file, engine="h5netcdf", phony_dims="sort", **_undecoded()), is_netcdf=True)


def open_classic_netcdf(file: Path) -> Archive:
    with file.open("rb") as stream:
        signature = stream.read(4)
    if signature == b"CDF\x05":
        raise DataError(f"{file} is in NetCDF's format CDF-5, which cannot be read. Convert it with nccopy -k nc4.")
    if signature and not signature.startswith(b"CDF"):
        raise DataError(f"{file} does not begin as a NetCDF file does. Check what wrote it, and its ending.")
    try:
        dataset = _xarray().open_dataset(file, engine="scipy", **_undecoded())
    except (ValueError, IndexError) as error:
        # That is how SciPy fails when the bytes that the header promises are not there.
        if isinstance(error, IndexError) or re.search("cannot reshape array|larger dtype", str(error)):
            raise EOFError(f"{file.name} ends before its values do") from error
        raise
    return _archive({"": dataset}, is_netcdf=True, mapped_from=file)


def open_zarr(store: Path) -> Archive:
    """A group of arrays. Only those that xarray has written, or the like of it, have named dimensions."""
    zarr = import_extra("zarr", "netcdf", "Reading Zarr stores")
    if not any((store / name).exists() for name in ("zarr.json", ".zgroup")):
        raise DataError(f"{store} has neither zarr.json nor .zgroup. Copy the whole store, with its hidden files.")
    root = zarr.open_group(store, mode="r", use_consolidated=False)
    members = dict(sorted(root.members(max_depth=None)))
    arrays = {key: each for key, each in members.items() if isinstance(each, zarr.Array)}
    if all(_names_its_dimensions(each) for each in arrays.values()):
        # A store lists its arrays in no particular order.
        groups = _xarray().open_groups(store, engine="zarr", consolidated=False, **_undecoded())
        found = dict(sorted(_archive(groups, is_netcdf=False).items()))
    else:
        found = numeric_attributes(root.attrs, "")
        for key, each in members.items():
            found |= {key: Variable(each, each.attrs)} if key in arrays else numeric_attributes(each.attrs, key)
    for key in arrays.keys() & found.keys():
        found[key].lacking_chunks = cache(partial(_lacking_chunks, arrays[key], found[key]))
    return found


def _lacking_chunks(array: Any, variable: Variable) -> str | None:
    """Describe the chunks that are not stored, unless they are read as missing values. A single 0 never is stored."""
    fill = array.fill_value or 0
    if array.size <= 1 or np.isnan(fill) or variable.is_marked_missing(fill):
        return None
    pieces = array.shards or array.chunks
    expected = math.prod(math.ceil(length / piece) for length, piece in zip(array.shape, pieces, strict=True))
    lacking = expected - array.nchunks_initialized * math.prod(array.chunks) // math.prod(pieces)
    return f"lacks {lacking} of its {expected} chunks, which would be read as {fill:g}" if lacking > 0 else None


def _names_its_dimensions(array: Any) -> bool:
    if "_ARRAY_DIMENSIONS" in array.attrs:
        return True
    return array.metadata.zarr_format == 3 and bool(array.metadata.dimension_names or not array.shape)


def _xarray() -> Any:
    return import_extra("xarray", "netcdf", "Reading NetCDF and Zarr")


def _undecoded() -> dict[str, bool]:
    """xarray's own decoding ignores valid_range and makes dates of the times. Its indexes would read whole arrays."""
    off = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "cache", "create_default_indexes")
    return dict.fromkeys(off, False)


def _archive(groups: dict[str, Any], is_netcdf: bool, mapped_from: Path | None = None) -> Archive:
    found: Archive = {}
    for group, dataset in groups.items():
        found |= numeric_attributes(dataset.attrs, group.strip("/"))
        for name, variable in dataset.variables.items():
            values = _Lazy(variable) if mapped_from is None else MappedArray(mapped_from, _Lazy(variable))
            key = f"{group}/{name}".lstrip("/")
            found[key] = Variable(values, variable.attrs, tuple(variable.dims), is_netcdf=is_netcdf)
    return found


class _Lazy:
    """A variable of xarray, whose parts are NumPy's arrays."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._variable[index].values)
