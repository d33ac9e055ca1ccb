"""Which folders of a case hold what: its processors, its frames, and the mesh of each region."""

import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.sources.cases import list_folder
from eddyform.sources.formats.openfoam.dictionary import Dictionary
from eddyform.sources.formats.openfoam.expansion import Expansion
from eddyform.sources.formats.openfoam.poly_mesh import MESH_FILES, count_cells, have_the_same_cells
from eddyform.sources.formats.openfoam.tokens import on_disk, read_bytes
from eddyform.sources.memory import WarnOnce

DEFAULT_REGION = ""
BEFORE_A_RUN = ("0.orig", "0.org")  # where a case keeps its initial fields until it is run
_TIME = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")
_NOT_FIELDS = re.compile(
    r"phi|uniform|.*_0|C[xyz]?|cc[xyz]|(cell|point)Level|.*(\.orig|\.org|\.bak|~)"
    r"|meshPhi|point(Displacement|MotionU)[xyz]?|cellDist|processorID|r(Sub)?DeltaT|initialResidual:.*"
)
_NO_REGIONS = ("uniform", "polyMesh")
# All but the first give each cell a step of its own, which leads to a steady state but through no true times.
_WITHOUT_TIME = {"steadyState", "localEuler", "CoEuler", "SLTS"}
# What a motion solver keeps. Where the mesh rests, a field may well have such a name.
_OF_MESH_MOTION = re.compile(r"cell(Displacement|MotionU)[xyz]?|V0+|(rho)?Uf")


@dataclass(frozen=True)
class Frame:
    """``folder`` is the name of the folder with the fields. A bare mesh has none."""

    time: float
    folder: str | None


def time_names(root: Path) -> list[str]:
    return sorted((folder.name for folder in list_folder(root)[1] if _TIME.fullmatch(folder.name)), key=float)


def file_names(folder: Path) -> list[str]:
    """List the files without the ending ``.gz``. A folder that does not exist has none."""
    return sorted({file.name.removesuffix(".gz") for file in list_folder(folder)[0]}) if folder.is_dir() else []


def may_be_field(name: str, *, mesh_moves: bool = False) -> bool:
    return not _NOT_FIELDS.fullmatch(name) and not (mesh_moves and _OF_MESH_MOTION.fullmatch(name))


def has_fields(folder: Path) -> bool:
    return any(map(may_be_field, file_names(folder)))


def find_roots(case: Path) -> list[Path]:
    """Return the case itself, or its processor folders if they have results that were not reconstructed."""
    folders = list_folder(case)[1]
    parts = [folder for folder in folders if re.fullmatch(r"processor\d+", folder.name)]
    for folder in folders:
        if re.match(r"processors\d+", folder.name):
            _check_reconstructed(case, folder)
    if not parts:
        return [case]
    regions, times = regions_of(parts[0]), time_names(parts[0])
    # reconstructPar does only one region, unless it is told otherwise.
    results = [Path(time, region) for time in times for region in regions if has_fields(parts[0] / time / region)]
    if regions and is_steady(case, regions[0]) and _last_result(case) > _last_result(parts[0]):
        results = []  # the solver went on in the whole case
    is_reconstructed = all(has_fields(case / result) for result in results)
    if is_reconstructed and regions_of(case) and not _is_meshed_in_parallel(case, parts, regions):
        return [case]
    # Each part names its neighbours, which shows a missing part even if it is the last.
    files = [part / "constant" / region / "polyMesh/boundary" for part in parts for region in regions]
    boundaries = b"".join(read_bytes(file) for file in files)
    count = max([len(parts), *(int(number) + 1 for number in re.findall(rb"neighbProcNo\s+(\d+)", boundaries))])
    return [case / f"processor{number}" for number in range(count)]


def _is_meshed_in_parallel(case: Path, parts: Sequence[Path], regions: Sequence[str]) -> bool:
    """Tell whether the case itself has only the background mesh that snappyHexMesh then refined in its parts."""
    if DEFAULT_REGION not in regions or not on_disk(parts[0] / "constant/polyMesh/cellLevel").exists():
        return False
    whole = case / "constant/polyMesh"
    return not whole.is_dir() or count_cells(whole) != sum(count_cells(part / "constant/polyMesh") for part in parts)


def _check_reconstructed(case: Path, collated: Path) -> None:
    """Refuse a case that lacks results which its collated folder has. Of a steady case, only the last result counts."""
    missing = [time for time in time_names(collated) if _has_results(collated / time) and not _has_results(case / time)]
    if missing and is_steady(case, next(iter(regions_of(case)), DEFAULT_REGION)):
        missing = [time for time in missing if float(time) > _last_result(case)]
    if missing or not time_names(case):
        lacking = f", and only {collated.name} has the time {missing[-1]}" if missing else ""
        remedy = f"Run reconstructPar in it, or move {collated.name} away."
        raise DataError(f"{case} is decomposed in the collated format{lacking}. {remedy}")


def _has_results(time: Path) -> bool:
    """Tell whether a time folder has the fields of any region."""
    regions = [folder for folder in list_folder(time)[1] if folder.name not in _NO_REGIONS] if time.is_dir() else []
    return any(has_fields(folder) for folder in (time, *regions))


def _last_result(root: Path) -> float:
    return next((float(time) for time in reversed(time_names(root)) if _has_results(root / time)), -math.inf)


def regions_of(root: Path) -> list[str]:
    """Return the regions that have a mesh."""
    if not (constant := root / "constant").is_dir():
        return []
    named = [folder.name for folder in list_folder(constant)[1] if (folder / "polyMesh").is_dir()]
    return [DEFAULT_REGION, *named] if (constant / "polyMesh").is_dir() else named


def solved_regions(roots: Sequence[Path]) -> list[str]:
    """Return the regions with a mesh, except a default region that the others were only cut from."""
    regions = regions_of(roots[0])
    if len(regions) < 2 or DEFAULT_REGION not in regions:
        return regions
    root, named = roots[0], regions[1:]
    later = time_names(root)[1:]
    if any(has_fields(root / time) for time in later):
        return regions
    have_results = any(has_fields(root / time / region) for time in later for region in named)
    is_split = all(on_disk(root / "constant" / region / "polyMesh/cellRegionAddressing").exists() for region in named)
    return named if have_results or is_split else regions


def main_region(roots: Sequence[Path]) -> str:
    """Return the default region, or else the region with most cells."""
    regions = solved_regions(roots)
    if DEFAULT_REGION in regions or not regions:
        return DEFAULT_REGION
    return max(regions, key=lambda name: sum(count_cells(root / "constant" / name / "polyMesh") for root in roots))


def is_steady(case: Path, region: str) -> bool | None:
    """Tell from its schemes, or else its name, whether the solver counts iterations. None if neither says."""
    schemes = _settings(case / "system" / region / "fvSchemes", case).entries.get("ddtSchemes")
    entries = [schemes.words(keyword) for keyword in schemes.entries] if isinstance(schemes, Dictionary) else []
    if entries := [words for words in entries if words and words != ["none"]]:
        return all(_WITHOUT_TIME.intersection(words) for words in entries)
    solver = _settings(case / "system/controlDict", case).word("application")
    return True if re.search(r"[sS]imple(Dy[mM])?Foam$|^potentialFoam$", solver) else None


def refuse_several_runs(case: Path, results: Sequence[Path]) -> None:
    """Refuse a steady case that was solved again from the start, and then ended before its old ``results`` do.

    Only the end of a run is written between two intervals. The dates alone would not tell, since copying shuffles them.
    """
    control = _settings(case / "system/controlDict", case)
    interval = control.word("writeInterval")
    if control.word("startFrom") == "latestTime" or not interval.isdigit() or not int(interval):
        return
    ends = [
        folder
        for folder in results[:-1]
        if (time := _time_of(folder)) % int(interval) and f"{time:g}" != control.word("startTime")
    ]
    for folder in ends:
        if _written_at(folder) > _written_at(results[-1]):
            problem = f"has the end of a run in {_time_of(folder):g}, and older results in {_time_of(results[-1]):g}"
            raise DataError(f"{case} {problem}. Remove the time folders of the older run.")


def _time_of(folder: Path) -> float:
    return float(folder.name if _TIME.fullmatch(folder.name) else folder.parent.name)


def _written_at(folder: Path) -> float:
    """Return the date of the oldest file, since post-processing adds others."""
    return min((file.stat().st_mtime for file in list_folder(folder)[0]), default=0.0)


def _settings(file: Path, case: Path) -> Dictionary:
    return Expansion(file, case).dictionary if on_disk(file).exists() else Dictionary()


class MeshHistory:
    """The frames of a region, and where its mesh is at each: in the last time folder with it, or in ``constant``.

    ``times_with`` maps the name of each mesh file to the time folders that have it.
    """

    def __init__(self, root: Path, region: str, times: Sequence[str]) -> None:
        self._root, self._region, self._times = root, region, times
        self._constant = root / "constant" / region / "polyMesh"
        folders = {time: root / time / region / "polyMesh" for time in times}
        self._later = {time: folder for time, folder in folders.items() if os.path.isdir(folder)}
        if not self._constant.is_dir():
            raise DataError(f"{self._constant} is missing. Mesh the case, or restore the folder.")
        for name in MESH_FILES:
            if not on_disk(self._constant / name).exists():
                raise DataError(f"{self._constant / name} is missing. Restore it, or move the case away.")
        self.times_with = {
            name: [time for time, folder in self._later.items() if on_disk(folder / name).exists()]
            for name in MESH_FILES
        }

    def folder(self, name: str, time: float) -> Path:
        """Return the folder that has the mesh file ``name`` for ``time``."""
        earlier = (self._later[written] for written in reversed(self.times_with[name]) if float(written) <= time)
        return next(earlier, self._constant)

    def files(self, time: float) -> dict[str, Path]:
        return {name: self.folder(name, time) / name for name in MESH_FILES}

    def at_rest(self, time: float) -> float:
        """Return the time at which the cells of ``time`` were made, before any motion."""
        return max((made for made in map(float, self.times_with["faces"]) if made <= time), default=-math.inf)

    def folders(self) -> list[Path]:
        return [self._constant, *self._later.values()]

    def frames(self, named: Collection[str], warn: WarnOnce) -> list[Frame]:
        """Return the times that have fields. Any file that the layout has ``named`` counts as a field."""
        moved = [time for time in self.times_with["points"] if time not in self.times_with["faces"]]

        def is_frame(folder: str) -> bool:
            names = file_names(self._root / folder / self._region)
            return any(name in named or may_be_field(name, mesh_moves=bool(moved)) for name in names)

        kept = [time for time in self._times if is_frame(time)]
        if moved and not set(kept[1:]) & set(moved):
            # Only the mesh was moved, as by moveDynamicMesh.
            kept = sorted({*kept, *moved, self._times[0]}, key=float)
        if empty := [time for time in self._times if time not in kept and time not in self.times_with["faces"]]:
            counted = f"{len(empty)} time {'folders' if len(empty) > 1 else 'folder'} without fields"
            warn.once(self._root, f"skipping {counted} ({listed(empty)})")
        if kept and not self.times_with["points"] and "meshPhi" in file_names(self._root / kept[-1] / self._region):
            problem = "meshPhi says that the mesh moved, but no time folder has polyMesh/points"
            raise DataError(f"{self._root}: {problem}. Restore those, or remove meshPhi to read the mesh as at rest.")
        if kept:
            return [Frame(float(time), time) for time in kept]
        # Of a mesher's stages, the last is the finished one. A mesh without any fields is a new geometry.
        meshed_at = max(map(float, self.times_with["faces"]), default=0.0)
        return [Frame(meshed_at, next(filter(is_frame, BEFORE_A_RUN), None))]

    def check_one_mesh(self, frames: Sequence[Frame], first_frame: int) -> None:
        """Refuse frames, from ``first_frame`` on, that are not all on the last cells that the case has."""
        if not self.times_with["faces"]:
            return
        last = self.folder("faces", float("inf"))
        start = len(frames)
        while start and have_the_same_cells(self.folder("faces", frames[start - 1].time), last):
            start -= 1
        if start <= min(range(len(frames))[first_frame:], default=start):
            return
        overwrite = "If snappyHexMesh or another mesher left it there, run that with -overwrite"
        if start == len(frames):
            problem = f"is a newer mesh than that of the last fields, which are in {frames[-1].folder}"
            raise DataError(f"{last} {problem}. {overwrite}. Otherwise move it away.")
        problem = f"has other cells than the mesh at time {frames[start - 1].time:g}"
        remedy = f"{overwrite}, or write layout: {{first_frame: {start}}}. Otherwise resample the frames onto one mesh."
        raise DataError(f"{last} {problem}. A mesh may move, but its topology must not change. {remedy}")
