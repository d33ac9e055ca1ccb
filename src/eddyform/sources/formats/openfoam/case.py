"""Finding OpenFOAM cases, and the frames of one, with its patches and further regions as parts."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.cases import find_cases, list_folder
from eddyform.sources.constant_names import AS_SET_UP
from eddyform.sources.formats.openfoam.constants import CaseSettings, files_with_constants
from eddyform.sources.formats.openfoam.field_file import included_files
from eddyform.sources.formats.openfoam.folders import (
    BEFORE_A_RUN,
    Frame,
    find_roots,
    has_fields,
    is_steady,
    main_region,
    may_be_field,
    refuse_several_runs,
    solved_regions,
    time_names,
)
from eddyform.sources.formats.openfoam.piece import Piece
from eddyform.sources.formats.openfoam.tokens import on_disk
from eddyform.sources.formats.openfoam.volume import Volume
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR
from eddyform.sources.formats.snapshots.series import Part, Series, Snapshot
from eddyform.sources.formats.snapshots.snapshot_source import open_snapshots
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import LazyMapping, WarnOnce
from eddyform.sources.source import SolverForce, Source


def _is_foam_case(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("system/controlDict", "constant/polyMesh"))


def recognises(path: Path) -> bool:
    """Tell whether a path is a case, or the stub that ParaView users keep in one."""
    return _is_foam_case(path) if path.is_dir() else path.suffix in (".foam", ".OpenFOAM")


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    cases = foam_cases(path, WarnOnce())
    # The first case decides, since another region may have most cells in the next.
    main = main_region(find_roots(next(iter(cases.values()))))
    folder = path if path.is_dir() else path.parent
    return open_snapshots(
        folder, cases, partial(FoamSeries, main=main, is_input=targets_optional), layout, targets_optional
    )


def foam_cases(path: Path, warn: WarnOnce) -> dict[str, Path]:
    """Return the folder of each case, by its name."""
    return find_cases(path if path.is_dir() else path.parent, partial(_cases_in, warn=warn))


def _cases_in(folder: Path, warn: WarnOnce) -> list[Path]:
    if _is_foam_case(folder):
        return [folder]
    is_case = {subfolder: _is_foam_case(subfolder) for subfolder in list_folder(folder)[1]}
    warn.skipped(folder, [path.name for path in is_case if not is_case[path]], "not an OpenFOAM case")
    return [path for path in is_case if is_case[path]]


class FoamSeries(Series):
    """The frames of a case. ``main`` is the name of the main region, which is empty for OpenFOAM's default one."""

    has_assumed_time_unit = True

    def __init__(self, case: Path, layout: Layout, warn: WarnOnce, main: str, is_input: bool = False) -> None:
        self._is_input = is_input
        self._case, self._layout, self._warn, self._main = case, layout, warn, main
        self._named = keys_of(layout.fields) | keys_of(layout.parameters)
        self._roots = find_roots(case)
        self._times = sorted({name for root in self._roots if root.exists() for name in time_names(root)}, key=float)
        pieces = self._pieces_of(main)
        history = pieces[0].history
        self._check_processors()
        self._frames = history.frames(self._named, warn)
        steady = is_steady(case, main) if layout.first_frame is None and len(self._frames) > 1 else False
        self.may_count_iterations = steady is None
        if steady:
            self.first_frame = -1
            if not is_input:
                refuse_several_runs(case, [pieces[0].folder(frame.folder) for frame in self._frames if frame.folder])
            why = "the solver is steady; layout.first_frame keeps them"
            warn.skipped(case, ["the iterations before the last"], why, logging.INFO)
        first = self.first_frame if layout.first_frame is None else layout.first_frame
        self._start = (self._frames[first:] or self._frames)[0]
        history.check_one_mesh(self._frames, first)
        self._volumes = {main: Volume(pieces, self._start, self._named, warn)}

    @property
    def stamps(self) -> list[float]:
        return [frame.time for frame in self._frames]

    @property
    def timed(self) -> bool:
        return self._frames[0].folder is not None

    def files(self) -> list[Path]:
        pieces = [piece for region in self._regions for piece in self._pieces_of(region)]
        folders = [piece.folder(frame.folder) for piece in pieces for frame in self._frames if frame.folder]
        folders += [folder for piece in pieces for folder in piece.history.folders()]
        files = [file for folder in folders if folder.is_dir() for file in list_folder(folder)[0]]
        # Only the initial fields are written by hand, and so only they include other files.
        initial = {piece.folder(self._frames[0].folder or "0") for piece in pieces}
        for file in list(files):
            if file.parent in initial and may_be_field(file.name):
                with suppress(DataError):  # reading the frame will report it
                    files += included_files(file, self._case)
        settings = files_with_constants(self._case, self._main)
        files += [file for root in self._roots if (file := on_disk(root / "0" / self._main / "DT")).exists()]
        sets = [folder / "sets" for piece in self._pieces_of(self._main) for folder in piece.history.folders()]
        files += [file for folder in sets if folder.is_dir() for file in list_folder(folder)[0]]
        return [*settings, *dict.fromkeys(files)]

    def constants(self) -> dict[str, float]:
        stated = self._constants_of(self._volumes[self._main])
        if self._is_input and (initial := self._initial_frame()) and initial != self._start:
            try:
                volume = Volume(self._pieces_of(self._main), initial, self._named, self._warn)
                stated |= {AS_SET_UP + name: value for name, value in self._constants_of(volume).items()}
            except DataError as error:  # as where the mesh was made after the time 0
                self._warn.once(self._case, f"it is answered as it was solved, since its start cannot be read: {error}")
        return stated

    def _initial_frame(self) -> Frame | None:
        """Return the frame that a user edits. The results keep the conditions that they were solved with."""
        if self._frames[0].time == 0:
            return self._frames[0]
        return next((Frame(0.0, name) for name in BEFORE_A_RUN if has_fields(self._roots[0] / name / self._main)), None)

    def _constants_of(self, volume: Volume) -> dict[str, float]:
        stated = self._settings.constants(volume.pressure_unit())
        stated |= volume.ambient_pressures() | volume.boundary_settings() | volume.places(self._settings)
        if on_disk(self._roots[0] / "0" / self._main / "DT").exists():  # It overrides that of transportProperties.
            stated |= {"the folder 0: it has a field DT": 1.0, **volume.material_field("DT")}
        return stated | volume.pressure_reference(self._settings)

    def solver_forces(self) -> list[SolverForce]:
        return self._settings.solver_forces(self._volumes[self._main].patches(), self._frames[-1].time)

    def periods(self) -> dict[int, float]:
        return self._volumes[self._main].periods()

    def read(self, step: int) -> Snapshot:
        frame, volume = self._frames[step], self._volumes[self._main]
        names = volume.field_names(frame)
        if self._layout.fields is not None:
            unnamed = [name for name in names if name not in self._named]
            self._warn.skipped(self._roots[0] / (frame.folder or ""), unnamed, "not in layout.fields")
            names = [name for name in names if name in self._named]
        return volume.read(frame, names, with_patches=False)[INTERIOR]

    def main_name(self) -> str:
        return self._main or INTERIOR

    def parts(self) -> Mapping[str, Part]:
        return self._parts

    def read_parts(self, step: int) -> Mapping[str, Snapshot]:
        frame, parts = self._frames[step], {}
        for region in self._regions:
            volume = self._volume(region)
            # The layout's fields are those of one region. The others have all of theirs.
            names = volume.field_names(frame)
            optional = [] if self._layout.fields is None else [name for name in names if name not in self._named]
            for block, snapshot in volume.read(frame, names, with_patches=True, optional=optional).items():
                parts[self._part_name(region, block)] = snapshot
        del parts[self.main_name()]
        return parts

    @cached_property
    def _settings(self) -> CaseSettings:
        return CaseSettings(self._case, self._main)

    @cached_property
    def _regions(self) -> list[str]:
        return list(dict.fromkeys([self._main, *solved_regions(self._roots)]))

    @cached_property
    def _parts(self) -> Mapping[str, Part]:
        """List the parts from the file ``boundary``. A role may need the fields, and is found when it is asked for."""
        describe: dict[str, Callable[[], Part]] = {}
        for region in self._regions:
            volume = self._volume(region)
            if region != self._main:
                describe[self._part_name(region, INTERIOR)] = partial(Part, "volume")
            describe |= {self._part_name(region, name): partial(volume.part, name) for name in volume.patches()}
        return LazyMapping(describe)

    def _part_name(self, region: str, block: str) -> str:
        if block == INTERIOR:
            return region or INTERIOR
        # A patch of the main region may be called like another region.
        is_plain = region == self._main and block not in self._regions
        return block if is_plain else f"{region or INTERIOR}/{block}"

    def _volume(self, region: str) -> Volume:
        if region not in self._volumes:
            self._volumes[region] = Volume(self._pieces_of(region), self._start, self._named, self._warn)
        return self._volumes[region]

    def _pieces_of(self, region: str) -> list[Piece]:
        return [Piece(self._case, root, region, self._times) for root in self._roots]

    def _check_processors(self) -> None:
        if self._roots == [self._case]:
            return
        only_whole = [name for name in time_names(self._case) if name not in self._times]
        later = [time for time in only_whole if self._times and float(time) > float(self._times[-1])]
        if later and has_fields(self._case / later[-1] / self._main):
            problem = f"has the time {later[-1]}, and its processor folders earlier ones that were not reconstructed"
            raise DataError(f"{self._case} {problem}. Run reconstructPar, or move the processor folders away.")
        self._warn.skipped(self._case, only_whole, "times that the processor folders lack; run reconstructPar")
        # A run that was stopped while it wrote leaves a time that only some of the processors have.
        for time in self._times:
            folders = [root / time / self._main for root in self._roots]
            missing = [folder for folder in folders if not folder.is_dir()]
            if missing and any(map(has_fields, folders)):
                raise DataError(f"{missing[0]} is missing. Restore it, or move the case away.")
