"""Which files of arrays there are, which cases each of them holds, and what its arrays mean."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from eddyform.core.errors import DataError, listed
from eddyform.sources.cases import (
    files_of,
    find_cases,
    fingerprint_of,
    is_folder,
    kept_frames,
    list_folder,
    natural_key,
)
from eddyform.sources.formats.arrays.archives import LONE_KEY, open_archive
from eddyform.sources.formats.arrays.array_binding import bind
from eddyform.sources.formats.arrays.array_layout import Plan, make_plan, named_axes
from eddyform.sources.formats.arrays.conventions import benchmark_convention
from eddyform.sources.formats.arrays.matlab_files import is_version_73
from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.formats.arrays.views import Contents, all_views
from eddyform.sources.layout import Layout, entries_of, entry_of, keys_of, parse_axes
from eddyform.sources.memory import LruCache, WarnOnce
from eddyform.sources.survey.fill_values import ACCEPT_FILL_VALUES

_MOST_CHUNKS_LISTED_ANEW, _SECONDS_PER_LISTING = 1000, 10


class Address(NamedTuple):
    """Where a case is: in which file or folder, in which of its groups, and where along the axis ``case``."""

    place: Path
    group: str = ""
    number: int = 0


class ArrayFiles:
    """The files under ``path``, with the address of each case. A subclass may interpret their arrays otherwise."""

    def __init__(self, path: Path, layout: Layout, targets_optional: bool) -> None:
        self.warn, self._layout = WarnOnce(), layout
        self._npy_is_case = LONE_KEY in keys_of(layout.fields)
        self._matlab_as_hdf5, self._pattern = False, ""
        self._archives: LruCache[dict[str, Archive]] = LruCache(4)
        self._open: LruCache[Contents] = LruCache(4)
        self._listings: dict[Path, tuple[float, str]] = {}
        places = find_cases(path, self._cases_in)
        first = next(iter(places.values()))
        self.plan = self._make_plan(first, layout, targets_optional)

        self.addresses = {name: Address(place) for name, place in places.items()}
        if self._pattern:
            groups = [(name, place, group) for name, place in places.items() for group in self._groups(place)]
            self.addresses = {
                f"{name}_{group.replace('/', '_')}": Address(place, group) for name, place, group in groups
            }
        start, *later = self.addresses.values()
        first_contents = self._contents(start)
        if "case" in {*named_axes(self.plan.layout), *first_contents.sizes}:
            self.addresses = {
                f"{name}_{number}": address._replace(number=number)
                for name, address in self.addresses.items()
                for number in range(self._contents(address).sizes.get("case", 1))
            }
        elif layout.first_frame is None and later:
            self._check_single_times(first_contents, later[0])

    def archive(self, address: Address) -> Archive:
        if address.group not in (groups := self._groups(address.place)):
            raise DataError(f"{address.place} no longer has the group {address.group}. Start again.")
        return groups[address.group]

    def contents(self, case: str) -> Contents:
        return self._contents(self.addresses[case])

    def steps(self, case: str) -> range:
        """Return the stored number of each frame that is read."""
        place, sizes = self.addresses[case].place, self.contents(case).sizes
        return kept_frames(place, sizes["time"], self._layout.first_frame) if "time" in sizes else range(1)

    def fingerprint(self, case: str) -> str:
        place = self.addresses[case].place
        files = self._files(place)
        if files[0].is_dir():
            return self._fingerprint_of_store(files[0])
        return fingerprint_of(files, (self.plan.layout, self.plan.convention.axes, self._matlab_as_hdf5))

    def _check_single_times(self, first: Contents, next_case: Address) -> None:
        """Refuse files with one frame each at different times, as a weather model writes them."""
        if first.times is None or first.times.array.size != 1 or first.times.array.dimensions is None:
            return
        second = self._contents(next_case)
        if second.times is None or second.times.array.size != 1:
            return
        stamps = [(view.read(0).item(), view.array.text("units")) for view in (first.times, second.times)]
        if stamps[0] != stamps[1]:
            problem = f"{first.where} and {second.where} hold one time each, and these differ"
            frames = "If they are frames of one simulation, join them along the time, as xarray.concat or ncrcat does"
            raise DataError(f"{problem}. {frames}. If each is a steady case, write layout: {{first_frame: -1}}.")

    def _fingerprint_of_store(self, store: Path) -> str:
        """Reuse a long listing for a while, since a store may have a file for each frame of thousands of cases."""
        listed_at, fingerprint = self._listings.get(store, (-float("inf"), ""))
        if time.time() - listed_at > _SECONDS_PER_LISTING:
            chunks = [Path(folder, name) for folder, _, names in os.walk(store) for name in names]
            fingerprint = fingerprint_of(chunks, (self.plan.layout, self.plan.convention.axes))
            if len(chunks) > _MOST_CHUNKS_LISTED_ANEW:
                self._listings[store] = time.time(), fingerprint
        return fingerprint

    def _make_plan(self, place: Path, layout: Layout, targets_optional: bool) -> Plan:
        file = self._files(place)[0]
        if layout.format == "arrays" and is_version_73(file):
            self._matlab_as_hdf5 = _is_meant_as_hdf5(file, layout, targets_optional, self.warn)
        whole = self._open_archive(place)
        self._pattern = _group_pattern(place, whole, layout)
        archive = next(iter(self._archives.get(place, lambda: _in_groups(place, whole, self._pattern)).values()))
        return make_plan(place, archive, replace(layout, format="arrays"), targets_optional)

    def _bind(self, address: Address) -> Contents:
        return replace(bind(address.place, self.archive(address), self.plan), where=address.place / address.group)

    def _contents(self, address: Address) -> Contents:
        def load() -> Contents:
            bound = self._bind(address)
            if not self._layout.accept_fill_values:
                _check_chunks(bound)
            for why, keys in bound.unused.items():
                self.warn.skipped(address.place, keys, why)
            return bound

        return self._open.get(address[:2], load)

    def _groups(self, place: Path) -> Mapping[str, Archive]:
        return self._archives.get(place, lambda: _in_groups(place, self._open_archive(place), self._pattern))

    def _open_archive(self, place: Path) -> Archive:
        files = self._files(place)
        if is_folder(place) and files[0].suffix.lower() == ".npy" and not self._npy_is_case:
            return {file.stem: open_archive(file)[LONE_KEY] for file in files}
        (file,) = files
        return open_archive(file, self._matlab_as_hdf5)

    def _cases_in(self, folder: Path) -> list[Path]:
        files, folders = files_of(folder, "arrays", self._layout, self.warn), list_folder(folder)[1]
        case_folders = [path for path in folders if files_of(path, "arrays", self._layout, self.warn)]
        candidates = _of_one_kind(files)
        loose_arrays = [] if self._npy_is_case else [file for file in candidates if file.suffix.lower() == ".npy"]
        case_files = [file for file in candidates if self._npy_is_case or file.suffix.lower() != ".npy"]
        cases = max(case_files, case_folders, [folder] if loose_arrays else [], key=len)
        kept = {*cases, *(loose_arrays if cases == [folder] else [])}
        self.warn.skipped(folder, [path.name for path in (*files, *folders) if path not in kept], "not a case")
        return cases

    def _files(self, place: Path) -> list[Path]:
        if not is_folder(place):
            return [place]
        files = _of_one_kind(files_of(place, "arrays", self._layout, self.warn))
        if len(files) != 1 and not (files and all(file.suffix.lower() == ".npy" for file in files)):
            remedy = "Stack frames into one (T, N, C) array per field, or choose a file with layout.files."
            raise DataError(f"{place} holds {len(files)} array files. A case is one file, or .npy files. {remedy}")
        return files


def _check_chunks(bound: Contents) -> None:
    """Refuse an array of which a Zarr store lacks chunks, since those would be read as a number."""
    for view in (*bound.positions, *all_views(bound.fields), *all_views(bound.parameters), bound.times, bound.cells):
        if view is not None and (lack := view.array.lacking_chunks()):
            remedy = "Copy the store again. Zarr also leaves out chunks that have only this value; if that is the cause"
            raise DataError(f"{view.label} {lack}. {remedy}, write {ACCEPT_FILL_VALUES}.")


def _of_one_kind(files: list[Path]) -> list[Path]:
    """Prefer NumPy, HDF5 and PyTorch files to the MATLAB or NetCDF files beside them, which are often their origin."""
    made = [file for file in files if file.suffix.lower() not in (".mat", ".nc", ".nc4", ".cdf", ".zarr")]
    return made if len(made) > 1 or 2 * len(made) >= len(files) else files


def _group_pattern(file: Path, archive: Archive, layout: Layout) -> str:
    """Return the pattern of the groups that are cases: the layout's, as in ``*/data``, PDEBench's ``*``, or none."""
    keys = keys_of(layout.fields) | keys_of(layout.parameters) | {layout.times or "", layout.cells or ""}
    keys |= set(entry_of(layout.positions).keys_or("pos") if layout.positions else ())
    # A star in the name of the array itself is a part of that name, as in u*.
    patterns = {key[: key.index("/", key.index("*"))] for key in keys if "*" in key.rpartition("/")[0]}
    if len(patterns) > 1:
        raise DataError(f"{file}: the layout takes the groups {listed(sorted(patterns))} for the cases. Choose one.")
    if patterns or keys & set(archive):
        return next(iter(patterns), "")
    groups = {key.partition("/")[0] for key in archive if "/" in key}
    is_pdebench = groups and all(f"{group}/data" in archive and f"{group}/grid/x" in archive for group in groups)
    return "*" if is_pdebench else ""


def _in_groups(file: Path, archive: Archive, pattern: str) -> dict[str, Archive]:
    """Return the arrays of each matching group, with the pattern in place of its name, and the arrays outside all."""
    if not pattern:
        return {"": archive}
    depth = pattern.count("/") + 1
    common: Archive = {}
    groups: dict[str, Archive] = {}
    for key, variable in archive.items():
        *path, inner = key.split("/", depth)
        if len(path) == depth and fnmatchcase(group := "/".join(path), pattern):
            groups.setdefault(group, {})[f"{pattern}/{inner}"] = variable
        else:
            common[key] = variable
    if not groups:
        raise DataError(f"{file} has no group that matches '{pattern}'. It has {listed(archive)}. Correct the layout.")
    return {group: common | groups[group] for group in sorted(groups, key=natural_key)}


def _is_meant_as_hdf5(file: Path, layout: Layout, targets_optional: bool, warn: WarnOnce) -> bool:
    """Tell whether a layout names the axes of a MATLAB 7.3 file as HDF5 shows them, in the reverse of MATLAB's order.

    It means the only order that fits the shapes, or else HDF5's, as for any other HDF5 file.
    """
    as_matlab, as_hdf5 = open_archive(file), open_archive(file, matlab_as_hdf5=True)
    if _group_pattern(file, as_matlab, layout):
        return False
    in_matlab = _fitting_sizes(file, as_matlab, layout, targets_optional)
    in_hdf5 = _fitting_sizes(file, as_hdf5, layout, targets_optional)
    if in_matlab is None or in_hdf5 is None:
        return in_hdf5 is not None
    if benchmark := benchmark_convention(file, as_matlab):
        for name, entry in entries_of(layout.fields or list(benchmark.fields)).items():
            known = benchmark.axes.get(entry.keys_or(name)[0], [])
            given = parse_axes(entry.axes) if entry.axes else known
            known_order, given_order = (["case" in names for names in axes] for axes in (known, given))
            if known_order != known_order[::-1] and given_order in (known_order, known_order[::-1]):
                return given_order != known_order
    hdf5_sizes, matlab_sizes = (
        ", ".join(f"{axis} {size}" for axis, size in sizes.items()) for sizes in (in_hdf5, in_matlab)
    )
    remedy = f"For the order that MATLAB shows ({matlab_sizes}), write format: matlab in the layout"
    warn.once(file, f"its axes are taken in the order of HDF5, the reverse of MATLAB's ({hdf5_sizes}). {remedy}")
    return True


def _fitting_sizes(file: Path, archive: Archive, layout: Layout, targets_optional: bool) -> dict[str, int] | None:
    try:
        return bind(file, archive, make_plan(file, archive, layout, targets_optional)).sizes
    except DataError:
        return None
