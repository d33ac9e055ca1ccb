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

_UNDECODED = dict.fromkeys(  # xarray ignores valid_range, makes dates of times, and reads whole arrays for indexes
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "cache", "create_default_indexes"), False
)


def open_netcdf4(file: Path) -> Archive:
    import_extra("h5netcdf", "netcdf", "Reading NetCDF-4 files")
    return _archive(_xarray().open_groups(file, engine="h5netcdf", phony_dims="sort", **_UNDECODED), is_netcdf=True)


def open_classic_netcdf(file: Path) -> Archive:
    with file.open("rb") as stream:
        signature = stream.read(4)
    if signature == b"CDF\x05":
        raise DataError(f"{file} is in NetCDF's format CDF-5, which cannot be read. Convert it with nccopy -k nc4.")
    if signature and not signature.startswith(b"CDF"):
        raise DataError(f"{file} does not begin as a NetCDF file does. Check what wrote it, and its ending.")
    try:
        dataset = _xarray().open_dataset(file, engine="scipy", **_UNDECODED)
    except (ValueError, IndexError) as error:
        # That is how SciPy fails when the bytes that the header promises are not there.
        if isinstance(error, IndexError) or re.search("cannot reshape array|larger dtype", str(error)):
            raise EOFError(f"{file.name} ends before its values do") from error
        raise
    return _archive({"": dataset}, is_netcdf=True, mapped_from=file)


def open_zarr(store: Path) -> Archive:
    """Open a group of arrays. They have named dimensions only if xarray or a similar program wrote them."""
    zarr = import_extra("zarr", "netcdf", "Reading Zarr stores")
    if not any((store / name).exists() for name in ("zarr.json", ".zgroup")):
        raise DataError(f"{store} has neither zarr.json nor .zgroup. Copy the whole store, with its hidden files.")
    root = zarr.open_group(store, mode="r", use_consolidated=False)
    members = dict(sorted(root.members(max_depth=None)))
    arrays = {key: member for key, member in members.items() if isinstance(member, zarr.Array)}
    if all(_names_its_dimensions(member) for member in arrays.values()):
        # A store lists its arrays in no particular order.
        groups = _xarray().open_groups(store, engine="zarr", consolidated=False, **_UNDECODED)
        archive = dict(sorted(_archive(groups, is_netcdf=False).items()))
    else:
        archive = numeric_attributes(root.attrs, "")
        for key, member in members.items():
            archive |= {key: Variable(member, member.attrs)} if key in arrays else numeric_attributes(member.attrs, key)
    for key in arrays.keys() & archive.keys():
        archive[key].lacking_chunks = cache(partial(_lacking_chunks, arrays[key], archive[key]))
    return archive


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


def _archive(groups: dict[str, Any], is_netcdf: bool, mapped_from: Path | None = None) -> Archive:
    archive: Archive = {}
    for group, dataset in groups.items():
        archive |= numeric_attributes(dataset.attrs, group.strip("/"))
        for name, variable in dataset.variables.items():
            values = variable if mapped_from is None else MappedArray(mapped_from, variable)
            key = f"{group}/{name}".lstrip("/")
            archive[key] = Variable(values, variable.attrs, tuple(variable.dims), is_netcdf=is_netcdf)
    return archive
