"""The cases of every format that VTK's readers open."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import h5py
import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.cases import case_name, find_cases
from eddyform.sources.formats.meshes import case_files, flow_readers, solver_readers
from eddyform.sources.formats.meshes.blocks import Block, Regions, as_regions
from eddyform.sources.formats.meshes.case_files import Listed
from eddyform.sources.formats.meshes.deck_cards import jobs_among
from eddyform.sources.formats.meshes.named_arrays import has_wall_shear, is_wall, uniform_value
from eddyform.sources.formats.meshes.reader import Reader, SurfaceReader, VtkHdfReader, as_written
from eddyform.sources.formats.meshes.snapshot import DatasetReading
from eddyform.sources.formats.meshes.tecplot_reader import TecplotReader
from eddyform.sources.formats.snapshots.frame_files import ITERATION_IN_NAME, TimedRuns, refuse_a_sweep, stored_times
from eddyform.sources.formats.snapshots.series import Part, Series, Snapshot
from eddyform.sources.formats.snapshots.snapshot_source import open_snapshots
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import LazyMapping, LruCache, WarnOnce
from eddyform.sources.parameters.result_names import parameters_among
from eddyform.sources.registry import format_of
from eddyform.sources.source import Source

_READERS: dict[str, type[Reader]] = {
    "vtk": Reader,
    "vtkhdf": VtkHdfReader,
    "ensight": flow_readers.EnSightReader,
    "cgns": flow_readers.CgnsReader,
    "fluent": flow_readers.FluentReader,
    "exodus": solver_readers.ExodusReader,
    "xdmf": solver_readers.XdmfReader,
    "calculix": solver_readers.CalculixReader,
    "deck": solver_readers.DeckReader,
    "nek5000": flow_readers.Nek5000Reader,
    "tecplot": TecplotReader,
    "surface": SurfaceReader,
}


def recognises(file: Path) -> bool:
    """Tell whether a .hdf file is VTKHDF, or a .dat file is Tecplot's text. Other programs use these endings too."""
    try:
        if file.suffix.lower() == ".hdf":
            with h5py.File(file, "r") as root:
                return "VTKHDF" in root
        with file.open("rb") as stream:
            start = stream.read(2**14).upper()
    except OSError:
        return False
    # Zones that only list points are read as tables.
    return b"VARIABLES" in start and bool(re.search(rb"\bZONE\b.*\b([JKNE]|NODES|ELEMENTS)\s*=", start, re.DOTALL))


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    kind, warn = str(layout.format), WarnOnce()
    runs = TimedRuns(layout, warn, partial(_stored_time, kind, warn))
    places = runs.named(find_cases(path, case_files.CaseFinder(kind, layout, warn, runs)))
    if kind in ("calculix", "deck") and targets_optional and len(places) == 1 and path.is_dir():
        # Each folder has its job.frd, so only the folder's name keeps the predictions of two cases apart.
        ((name, place),) = places.items()
        places = places if re.search(r"\d", name) or place.is_dir() else {case_name(path): place}
    return open_snapshots(path, places, partial(MeshSeries, runs.groups, targets_optional), layout, targets_optional)


def _warn_of_unsolved_decks(folder: Path, warn: WarnOnce) -> None:
    decks = sorted(folder.glob("*.inp"))
    if unsolved := [deck for deck in decks if not deck.with_suffix(".frd").exists()]:
        why = "the results beside it are predicted; to predict a deck, give its file"
        warn.skipped(folder, [deck.name for deck in jobs_among(decks) if deck in unsolved], why)


class MeshSeries(Series):
    """The frames of one case: the times within one file, the entries of an index, or numbered files."""

    def __init__(
        self, groups: Mapping[Path, list[Path]], is_input: bool, place: Path, layout: Layout, warn: WarnOnce
    ) -> None:
        self._kind, self._place, self._warn = str(layout.format), place, warn
        files = groups.get(place, [place])
        if place.is_dir():
            files = case_files.top_files(case_files.results_folder(place), self._kind, layout)
        if is_input and self._kind == "calculix" and files:
            _warn_of_unsolved_decks(files[0].parent, warn)
        sampled = [] if files else case_files.sampled_surfaces(place, self._kind, layout)
        self._stored_time = stored_time = partial(_stored_time, self._kind, warn)
        entries, self._indices = (sampled, []) if sampled else case_files.files_of_case(place, files, stored_time)
        if not layout.series and not self._indices and len(files) > 1 and stored_time(files[0]) is None:
            refuse_a_sweep(place, files)
        self._layout, self._is_sampled, self._is_input = layout, bool(sampled), is_input
        self.may_count_iterations = not _READERS[self._kind].tells_time
        self.names_iterations = bool(files and ITERATION_IN_NAME.search(entries[0].file.stem))
        self._reading = DatasetReading(layout, warn, _READERS[self._kind].joins_vectors, is_input)
        frames = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.time):
            frames[entry.time].append(entry)
        self._frames: list[list[Listed]] = list(frames.values())
        if odd := next((frame for frame in self._frames if len(frame) != len(self._frames[0])), None):
            counts = f"{len(odd)} files for {odd[0].file.name}, but {len(self._frames[0])} for its first frame"
            raise DataError(f"{place} has {counts}. Restore the others, or choose the files with layout.files.")
        self._readers: LruCache[Reader] = LruCache(len(self._frames[0]))
        self._regions: LruCache[Regions] = LruCache(1)
        # Only an index may skip a time on purpose; a file that it lists and that is missing has been reported.
        self.are_stamps_stated = bool(self._indices) or len(self._frames) == 1

    @cached_property
    def stamps(self) -> list[float]:
        return self._inner_times or [frame[0].time for frame in self._frames]

    @property
    def timed(self) -> bool:
        return bool(self._indices or self._inner_times or self._is_sampled)

    def times(self) -> Sequence[float] | None:
        if self.timed:
            return self.stamps
        files = [frame[0].file for frame in self._frames]
        return stored_times(files, self._stored_time) if len(files) > 1 else None

    def files(self) -> list[Path]:
        listed = [entry.file for frame in self._frames for entry in frame]
        companions = [companion for file in listed for companion in self._reader(file).companions()]
        return [*self._indices, *listed, *companions]

    def read(self, step: int) -> Snapshot:
        snapshot = self._snapshot(self._regions_at(step).main, self._where(step))
        parameters = {name: np.array(value) for name, value in self._scalars(step)[0].items()}
        return replace(snapshot, parameters=snapshot.parameters | parameters)

    def results(self) -> dict[str, float]:
        return self._scalars(len(self.stamps) - 1)[1] if self._kind == "cgns" else {}

    def load_steps(self) -> Mapping[int, int]:
        return self._reader(self._frames[0][0].file).load_steps() if len(self._frames) == 1 else {}

    def main_name(self) -> str | None:
        return self._outline[0]

    def parts(self) -> Mapping[str, Part]:
        return LazyMapping({name: partial(self._part, name) for name in self._outline[1]})

    def constants(self) -> dict[str, float]:
        outlets = [name for name, part in self._outline[1].items() if part.role == "outlet"]
        blocks = self._regions_at(len(self.stamps) - 1).further if outlets else {}
        constants = {}
        for pressure in ("p", "p_rgh"):
            levels = {uniform_value(blocks[name].dataset, pressure) for name in outlets if name in blocks}
            if len(levels) == 1 and (level := levels.pop()) is not None:
                constants[f"ambient_{pressure}"] = level
        return constants | self._constants_of_file(None)

    def step_constants(self, number: int) -> dict[str, float]:
        return self._constants_of_file(number)

    def _constants_of_file(self, load_step: int | None) -> dict[str, float]:
        return self._reader(self._frames[0][0].file).constants(load_step, is_input=self._is_input)

    def read_parts(self, step: int) -> Mapping[str, Snapshot]:
        regions, where = self._regions_at(step), self._where(step)
        parts = {name: self._snapshot(block, f"{where} ({name})") for name, block in regions.further.items()}
        return parts | dict(filter(None, [self._reading.other_location(regions.main.dataset, where)]))

    def _scalars(self, step: int) -> tuple[dict[str, float], dict[str, float]]:
        """Split the scalars of a frame's file into parameters and results."""
        reader = self._reader(self._frames[0 if self._inner_times else step][0].file)
        inputs = keys_of(self._layout.parameters)
        if reader.scalars and self._layout.parameters is None:
            inputs = set(parameters_among(list(reader.scalars), reader.file))
        parameters = {name: value for name, value in reader.scalars.items() if name in inputs}
        return parameters, {name: value for name, value in reader.scalars.items() if name not in inputs}

    def _snapshot(self, block: Block, where: str) -> Snapshot:
        snapshot = self._reading.snapshot(block.dataset, where)
        # A sampled surface with a wall's shear is a patch, and keeps the order of its corners.
        is_patch = block.faces_point_outwards or (self._is_sampled and has_wall_shear(block.dataset))
        if not is_patch or snapshot.mesh is None:
            return snapshot
        return replace(snapshot, mesh=replace(snapshot.mesh, faces_point_outwards=True))

    @cached_property
    def _outline(self) -> tuple[str | None, dict[str, Part]]:
        """Return the main region's name and the further regions. Any frame tells, so the one at hand is taken."""
        step = self._regions.newest_key(default=0)
        regions = self._regions_at(step)
        parts = {name: block.part or Part("boundary") for name, block in regions.further.items()}
        if location := self._reading.other_location(regions.main.dataset, self._where(step)):
            parts[location[0]] = Part("volume")
        return regions.main.name, parts

    def _part(self, name: str) -> Part:
        part = self._outline[1][name]
        is_open_to_doubt = part.kind is None and part.role not in ("volume", "wall")
        return Part("wall") if is_open_to_doubt and name in self._walls else part

    @cached_property
    def _walls(self) -> set[str]:
        """Return the regions with the values of a wall in the last frame, since a flow may start from rest."""
        regions = self._regions_at(len(self.stamps) - 1)
        return {name for name, block in regions.further.items() if is_wall(block.dataset, regions.main.dataset)}

    @cached_property
    def _inner_times(self) -> list[float]:
        """Return the times of a case whose frames are all within the same files."""
        if len(self._frames) > 1 or self._indices:
            return []
        first, *further = (self._reader(entry.file) for entry in self._frames[0])
        if odd := next((reader for reader in further if reader.times != first.times), None):
            raise DataError(f"{first.file} and {odd.file.name} have different times. Choose one with layout.files.")
        return first.times

    def _regions_at(self, step: int) -> Regions:
        return self._regions.get(step, lambda: self._load(step))

    def _load(self, step: int) -> Regions:
        blocks: list[Block] = []
        frame = self._frames[0 if self._inner_times else step]
        for entry in frame:
            reader = self._reader(entry.file)
            if len(reader.times) > 1 and not self._inner_times:
                raise DataError(f"{entry.file} has several times, but is one frame of {self._place}. Make it a case.")
            in_file = reader.blocks(step if self._inner_times else 0)
            for block in in_file:
                if entry.name is not None:
                    block = replace(block, name=f"{entry.name}/{block.name}" if len(in_file) > 1 else entry.name)
                blocks.append(block.as_foam_patch() if entry.is_foam_patch else block)
        regions = as_regions(blocks, self._where(step), self._layout, self._warn)
        volumes = [block.dimension for block in regions.further.values() if block.part == Part("volume")]
        if len(frame) > 1 and not self._indices and not self._is_sampled and len(set(volumes)) == 1:
            problem = f"{frame[0].file.name} and {frame[1].file.name} are not frames of one series"
            remedy = "Choose the frames with a pattern in layout.files, and any further regions with layout.regions."
            raise DataError(f"{self._place}: {problem}, nor a volume and its surface. {remedy}")
        return regions

    def _reader(self, file: Path) -> Reader:
        return self._readers.get(file, lambda: _reader_for(file, self._kind, self._warn))

    def _where(self, step: int) -> str:
        if len(self._inner_times) > 1:
            return f"{self._frames[0][0].file} at the time {self._inner_times[step]:g}"
        frame = self._frames[step]
        return str(max(frame, key=lambda entry: entry.file.stat().st_size).file if frame[1:] else frame[0].file)


def _reader_for(file: Path, kind: str, warn: WarnOnce) -> Reader:
    """Return the reader for a file's own format, since an index may list files of any."""
    return _READERS.get(format_of(file) or kind, _READERS[kind])(file, warn)


def _stored_time(kind: str, warn: WarnOnce, file: Path) -> float | None:
    """Return the time of a file that has exactly one."""
    reader = _reader_for(file, kind, warn)
    if reader.times or kind != "vtk":
        return reader.times[0] if len(reader.times) == 1 else None
    with file.open("rb") as stream:  # writers put field data first, so most files need not be parsed to know
        start = stream.read(2**16)
    if b"TimeValue" not in start and b"TIME" not in start and not reader.companions():
        return None
    constants = reader.blocks(0)[0].dataset.field_data
    stored = [np.ravel(constants[name]) for name in ("TimeValue", "TIME") if name in constants]
    return as_written(float(stored[0][0])) if stored and stored[0].size == 1 else None
