"""Which files are a case, and which of them are its frames and its parts."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from eddyform.sources.cases import case_name, chosen, contents, warn_of_other_formats
from eddyform.sources.formats.meshes.indices import Listed, is_series, listed_frames, referenced_files
from eddyform.sources.formats.meshes.sampled_surfaces import sampled_surfaces
from eddyform.sources.formats.snapshots.frame_files import NUMBER, numbered_frames
from eddyform.sources.formats.snapshots.timed_runs import TimedRuns, run_name
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.registry import format_of

_RESULT_FOLDERS = ("vtk", "meshes", "ensight")  # where foamToVTK, PLAID and foamToEnsight put a case's files
# SU2 and AirfRANS keep the volume and the surfaces of one case side by side.
_VOLUME_OF_A_CASE = re.compile(r"(flow|vol_solution)(_\d+)?|.+_internal")
_SURFACE_OF_A_CASE = re.compile(r"surface(_flow)?(_\d+)?|.+_(aerofoil|freestream)")


@dataclass(frozen=True)
class CaseFiles:
    """``entries`` have the file of each part at each stamp. ``indices`` are the series files that list them."""

    entries: list[Listed]
    indices: list[Path]


class CaseFinder:
    """Finds the cases of the format ``kind``."""

    def __init__(self, kind: str, layout: Layout, notices: WarnOnce, runs: TimedRuns) -> None:
        self._kind, self._layout, self._notices, self._runs = kind, layout, notices, runs

    def __call__(self, folder: Path) -> list[Path]:
        """The series files of a folder, else its files or its subfolders, whichever are more."""
        files, folders = own_files(folder, self._kind, self._layout), contents(folder)[1]
        self._warn_of_other_formats(folder)
        if series := [file for file in files if is_series(file)]:
            # Frames are named after their series. Opening every index to make sure would be slow.
            stems = tuple(case_name(file) for file in series)
            folders = [each for each in folders if not _patch_files(each, files)]
            if others := [each.name for each in (*files, *folders) if not each.name.startswith(stems)]:
                listed = _entries_with(folder, [entry.file for index in series for entry in listed_frames(index)])
                others = [name for name in others if name not in listed]
            self._notices.skipped(
                folder, others, f"not a case, though a {series[0].suffix} file may take frames from it"
            )
            return series
        if files and (self._layout.series is True or (not self._layout.series and _are_parts_of_one_case(files))):
            return [folder]
        if not files and results_folder(folder) == folder and sampled_surfaces(folder, self._kind, self._layout):
            return [folder]
        if runs := self._runs.among(folder, files):
            return runs
        holding_pieces = _entries_with(folder, [piece for file in files for piece in referenced_files(file)])
        if self._kind == "ensight" and files:
            holding_pieces |= {"data", "constant"}  # as foamToEnsight calls them
        folders = [each for each in folders if each.name not in holding_pieces and not _patch_files(each, files)]
        filled = [each for each in folders if self._has_results(each)]
        cases = max(files, filled, key=len)
        kept = set(cases)
        self._notices.skipped(folder, [each.name for each in (*files, *folders) if each not in kept], "not a case")
        if self._layout.series == "never" and cases is filled:
            return [file for each in filled for file in own_files(each, self._kind, self._layout) or [each]]
        return cases

    def _has_results(self, case: Path) -> bool:
        kind, layout = self._kind, self._layout
        return bool(own_files(results_folder(case), kind, layout) or sampled_surfaces(case, kind, layout))

    def _warn_of_other_formats(self, folder: Path) -> None:
        if self._layout.files is not None:
            return
        files = contents(folder)[0]
        warn_of_other_formats(folder, self._kind, self._notices)
        if self._kind == "fluent":
            alone = [each.name for each in files if each.name.endswith(".dat.h5") and not _mesh_of(each).exists()]
            self._notices.skipped(folder, alone, "the reader needs a .cas.h5 file of the same name")


def _entries_with(folder: Path, files: Sequence[Path]) -> set[str]:
    """The names in ``folder`` that are or hold one of ``files``."""
    return {Path(os.path.relpath(file, folder)).parts[0] for file in files}


def own_files(folder: Path, kind: str, layout: Layout) -> list[Path]:
    """The files of one format in a folder, without the blocks and pieces that belong to others among them."""
    files = chosen(contents(folder)[0], kind, layout)
    if any(map(is_series, files)):
        return files
    pieces = {os.path.normpath(piece) for file in files for piece in referenced_files(file)}
    return [file for file in files if os.path.normpath(file) not in pieces]


def results_folder(case: Path) -> Path:
    """The folder of a case that has its files."""
    files, folders = contents(case)
    inner = [folder for folder in folders if folder.name.lower() in _RESULT_FOLDERS]
    return inner[0] if inner and not any(format_of(file) not in (None, "csv", "surface") for file in files) else case


def files_of_case(place: Path, files: Sequence[Path], stored_time: Callable[[Path], float | None]) -> CaseFiles:
    """``files`` are those of the format in the case's folder, or the one file that is the case."""
    if indices := [file for file in files if is_series(file)]:
        entries = [entry for index in indices for entry in _named_entries(index, len(indices) > 1)]
    elif timed := _timed_entries(files, stored_time):
        entries = timed
    else:
        entries, indices = _numbered_entries(place, files), []
    main = [entry for entry in entries if entry.name is None]
    if main and main[0].file.suffix.lower() == ".vtk" and (place.is_dir() or indices):
        stamps = {entry.file: entry.time for entry in main}
        for folder in contents(main[0].file.parent)[1]:
            patches = _patch_files(folder, list(stamps))
            entries += [Listed(stamps[frame], file, folder.name, True) for frame, file in patches.items()]
    return CaseFiles(entries, indices)


def _named_entries(index: Path, is_one_of_several: bool) -> list[Listed]:
    entries = listed_frames(index)
    if not is_one_of_several:
        return entries
    return [Listed(each.time, each.file, "/".join(filter(None, (case_name(index), each.name)))) for each in entries]


def _timed_entries(files: Sequence[Path], stored_time: Callable[[Path], float | None]) -> list[Listed]:
    """Files whose names have no numbers are frames if each stores a time of its own."""
    if len(files) < 2 or any(NUMBER.search(file.stem) for file in files):
        return []
    entries = [Listed(time, file) for file in files if (time := stored_time(file)) is not None]
    return entries if len({entry.time for entry in entries}) == len(files) else []


def _numbered_entries(folder: Path, files: Sequence[Path]) -> list[Listed]:
    """Files whose names differ only in numbers are frames. Each such family is one part of the case."""
    families = defaultdict(list)
    for file in files:
        families[tuple(NUMBER.split(file.name)[::2])].append(file)
    if len(families) == 1:
        return [Listed(number, file) for number, file in numbered_frames(folder, files)]
    if len({len(family) for family in families.values()}) > 1:
        numbered_frames(folder, files)  # says which files are not frames of one series
    entries = []
    words = zip(*(file.stem.split("_")[:-1] for file in files), strict=False)
    common = "_".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, words))
    for family in families.values():
        # The number in the name of a lone file counts the case, as in boundary_7.vtp, or is none at all.
        stem = family[0].with_stem(family[0].stem.removeprefix(common).lstrip("_"))
        name = run_name(stem) if len(family) > 1 or re.search(r"[_-]\d+$", stem.stem) else stem.stem
        entries += [Listed(number, file, name or stem.name) for number, file in numbered_frames(folder, family)]
    return entries


def _patch_files(folder: Path, frames: Sequence[Path]) -> dict[Path, Path]:
    """The file of a patch for each frame, if ``folder`` is one: foamToVTK has lid/lid_3.vtk for cav_3.vtk."""
    frames = [frame for frame in frames if frame.suffix.lower() == ".vtk"]
    files = {frame: folder / f"{folder.name}_{frame.stem.rpartition('_')[2]}.vtk" for frame in frames}
    return files if all(file.exists() for file in files.values()) else {}


def _are_parts_of_one_case(files: Sequence[Path]) -> bool:
    volumes = {run_name(file) for file in files if _VOLUME_OF_A_CASE.fullmatch(file.stem)}
    others = [file for file in files if not _VOLUME_OF_A_CASE.fullmatch(file.stem)]
    is_one_airfoil = sum(file.stem.endswith("_internal") for file in files) < 2
    return (
        len(volumes) == 1
        and is_one_airfoil
        and bool(others)
        and all(_SURFACE_OF_A_CASE.fullmatch(each.stem) for each in others)
    )


def _mesh_of(data: Path) -> Path:
    return data.with_name(data.name.replace(".dat.h5", ".cas.h5"))
