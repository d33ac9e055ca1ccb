"""Predictions as files. The plotting modules are imported on first use, because they take a second to load."""

import json
import zipfile
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL.Image import Image
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import ENDINGS, POSITION, VELOCITY, Frame, on_region
from eddyform.cases.start import Start
from eddyform.core.errors import DataError
from eddyform.core.names import as_file_name
from eddyform.core.optional import import_pyvista
from eddyform.fields.particles import TYPES, is_wall
from eddyform.fields.types import CELLS, POINTS
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.geometry.surfaces.facets import Facets
from eddyform.inference.inputs.arrays import particle_types
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.reading import open_points
from eddyform.inference.inputs.starts import as_positions
from eddyform.sources.formats.arrays.archives import FIELD_PREFIX, PARAMETER_PREFIX
from eddyform.sources.formats.vtk_writing import write_vtk
from eddyform.sources.source import Source
from eddyform.sources.writing import Annotations, write_particle_pvd, write_pvd

_MOST_PANELS, _MILLISECONDS = 12, 100
Timed = tuple[float, Frame]


@dataclass(frozen=True, kw_only=True)
class _Writer:
    """Writes the fields of the region with this ``spec``, on the points and cells that ``source`` has for ``case``.

    ``exact`` has the carried fields as they were predicted on the cells beside the points, or the other way round.
    """

    name: str
    spec: DataSpec
    start: Start
    source: Source
    case: str
    exact: Frame = field(default_factory=dict)

    def write(self, folder: Path, formats: Sequence[str], frames: Iterable[Timed]) -> None:
        """Write each of the ``formats``. Only a lone ``pvd`` is written frame by frame; the others hold all frames."""
        if not formats:
            deque(frames, maxlen=0)  # The frames must still be predicted, for their quantities.
        elif list(formats) != ["pvd"]:
            frames = list(frames)
        writers = {"pvd": self._pvd, "npz": self._npz, "gif": self._gif}
        for suffix in formats:
            writers[suffix](folder / f"{self.name}.{suffix}", frames)

    def _npz(self, file: Path, timed: Iterable[Timed]) -> None:
        """Write the default layout of arrays, so that the file can be read again."""
        times, frames = zip(*timed, strict=True)
        arrays, fields = self._constant_arrays(), frames[0]
        if self.spec.history:
            arrays["time"] = np.array(times)
            fields = {name: np.stack([frame[name] for frame in frames]) for name in fields}
        parameters = {name: np.array(value) for name, value in self.start.parameters.items()}
        for name, values in self.start.schedules.items():
            if len(values) > 1:
                parameters[name] = np.array([self.start.parameters_at(step)[name] for step in range(len(times))])
        if (units := self.spec.stated_units) != StatedUnits():
            arrays[UNITS_KEY] = np.array(json.dumps(asdict(units), ensure_ascii=False))
        for prefix, named in ((FIELD_PREFIX, fields), (PARAMETER_PREFIX, parameters)):
            for name, array in named.items():
                arrays[prefix + name if name in arrays else name] = array
        _write_arrays(file, arrays)

    def _gif(self, file: Path, timed: Iterable[Timed]) -> None:
        from eddyform.plots.fields import save_animation

        times, frames = zip(*timed, strict=True)
        captions = [f"{self.name}, time {time:.5g}" if self.spec.history else self.name for time in times]
        save_animation(self._draw(frames, captions), file, _MILLISECONDS)

    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None:
        notes = Annotations(
            units=self.spec.stated_units,
            carried=[name + ending for name in self.spec.carried_fields for ending in ENDINGS],
            exact=self.exact,
            types=self.spec.types,
            parameters=self.start.parameters_at,
        )
        write_pvd(file.parent, self.name, self.source, self.case, frames, notes)

    def _constant_arrays(self) -> dict[str, np.ndarray]:
        return {"pos": self.source.positions(self.case).double().numpy()}

    def _draw(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.fields import draw_fields
        from eddyform.plots.mesh_views import view_of

        series: Frame = {}
        for name, channels in self.spec.grouped(self.spec.fields).items():
            values = np.stack([frame[name] for frame in frames]).reshape(len(frames), -1, len(channels))
            series |= dict(zip(channels, np.moveaxis(values, 2, 0), strict=True))
        shown, positions = list(series)[:_MOST_PANELS], self._constant_arrays()["pos"]
        scales = {name: _limits(series[name]) for name in shown}
        view = view_of(positions, mesh_to_draw(partial(self.source.mesh, self.case)))
        return [
            draw_fields(positions, {name: series[name][step] for name in shown}, scales, caption, view)
            for step, caption in enumerate(captions)
        ]


class _ParticleWriter(_Writer):
    """Writes where particles are, with their velocities and their types."""

    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None:
        types = self._constant_arrays()
        states = ((time, frame[POSITION], {VELOCITY: frame[VELOCITY], **types}) for time, frame in frames)
        write_particle_pvd(file.parent, self.name, states)

    def _constant_arrays(self) -> dict[str, np.ndarray]:
        return {TYPES: particle_types(self.start).numpy()}

    def _draw(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.particles import ParticleComparison

        speeds = np.linalg.norm([frame[VELOCITY] for frame in frames], axis=2)
        walls = is_wall(particle_types(self.start)).numpy()
        sheet = ParticleComparison(self.spec.physical_bounds().numpy(), 400, _limits(speeds)[1])
        return [
            sheet.draw_states({"speed": (frame[POSITION], speed)}, walls, caption)
            for frame, speed, caption in zip(frames, speeds, captions, strict=True)
        ]


def _write_arrays(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an npz file. ``np.savez`` would take an array called ``file`` or ``allow_pickle`` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of a colour scale. They are not the extremes, which a few cells at a wall would set."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.001, 0.999)) if finite.size else (0, 1)
    return float(low), float(high)


class CaseFiles:
    """Writes the fields of cases in the ``formats``, each into the folder of a draft.

    Attributes:
        queries: [Q, D] the points of the file ``queries``, on which the main region is then written.
    """

    def __init__(self, inputs: InputCases, formats: Sequence[str], queries: Path | None) -> None:
        spec = inputs.predictor.spec
        self._spec, self._formats = spec, formats
        self._regions = [
            name for name, region in spec.regions.items() if region.fields and name in inputs.source.regions
        ]
        self.queries: Tensor | None = None
        self._elsewhere = None
        if queries is not None:
            mesh = inputs.source.mesh(inputs.names[0])
            points = open_points(queries, mesh.axes if mesh else tuple(range(spec.ndim)))
            self._elsewhere = points, points.cases[0]
            self.queries = as_positions(spec, str(queries), points.positions(points.cases[0]))

    def names(self, stem: str) -> list[str]:
        """List the files and folders that ``write`` may make for one case."""
        endings = [f".{suffix}" for suffix in self._formats] + ([""] if "pvd" in self._formats else [])
        stems = [stem, *(_stem_of_region(stem, region) for region in self._regions)]
        return [name + ending for name in stems for ending in endings]

    def write(self, folder: Path, start: Start, stem: str, frames: Iterable[Timed]) -> None:
        source, case = self._elsewhere or (start.source, start.name)
        writer = _ParticleWriter if start.source.moves else _Writer
        main = writer(name=stem, spec=self._spec, start=start, source=source, case=case)
        if self._spec.history or start.source.moves:
            main.write(folder, self._formats, frames)
        else:
            self._write_steady(folder, main, *next(iter(frames)))

    def _write_steady(self, folder: Path, main: _Writer, time: float, frame: Frame) -> None:
        """Write each predicted region, and then the ``main`` one."""
        spec, start = self._spec, main.start
        exact: Frame = {}
        for region in self._regions:
            if fields := on_region(spec, frame, region):
                name, source = _stem_of_region(main.name, region), start.source.regions[region]
                writer = _Writer(name=name, spec=spec.regions[region], start=start, source=source, case=start.name)
                writer.write(folder, self._formats, [(time, fields)])
            if region in (CELLS, POINTS) and self.queries is None:
                exact |= fields
        # A model of the centres of cells has nothing to say of the volume on the wall itself.
        if self.queries is not None or not (start.is_bare and spec.walls and spec.walls.regions):
            replace(main, exact=exact).write(folder, self._formats, [(time, on_region(spec, frame, None))])


def _stem_of_region(stem: str, region: str) -> str:
    return as_file_name(f"{stem}.{region}")


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return what the files of each case are called."""
    stems = {name: as_file_name(name) for name in names}
    owners: dict[str, str] = {}
    for name, stem in stems.items():
        if (owner := owners.setdefault(stem, name)) != name:
            raise DataError(f"the cases {owner} and {name} would both be written as {stem}. Rename one of them.")
    return stems


def sensitivity_names(stem: str, formats: Sequence[str]) -> list[str]:
    """List ``<case>.sensitivity.npz`` for that format, and a ``.vtp`` for any other."""
    return list(dict.fromkeys(f"{stem}.sensitivity.{'npz' if name == 'npz' else 'vtp'}" for name in formats))


def write_sensitivities(file: Path, spec: DataSpec, facets: Facets, by_cell: Mapping[str, np.ndarray]) -> None:
    """Write the arrays ``by_cell``, or the walls as facets, each with the values of its cell and an area of its own."""
    if file.suffix == ".npz":
        _write_arrays(file, by_cell)
        return
    assert spec.walls is not None
    pyvista = import_pyvista("Writing VTK files")
    cells = facets.cells.numpy()
    into_space = np.eye(3)[list(spec.walls.axes or range(spec.ndim))]
    points, numbers = np.unique(facets.corners.flatten(0, 1).numpy(), axis=0, return_inverse=True)
    corners = pyvista.CellArray.from_regular_cells(numbers.reshape(len(cells), -1), deep=True)
    surface = pyvista.PolyData(points @ into_space, **{"lines" if spec.ndim == 2 else "faces": corners})
    arrays = {name: rows[cells] for name, rows in by_cell.items() if name != "pos"}
    shares = facets.areas.numpy() / np.bincount(cells, facets.areas.numpy())[cells]
    surface.cell_data.update(arrays | {"normal": arrays["normal"] @ into_space, "area": arrays["area"] * shares})
    write_vtk(surface, file.parent, file.stem)
