"""The files of the predicted cases: one set for the main region, and one for each further one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from eddyform.cases.frames import Frame, on_region
from eddyform.cases.start import Start
from eddyform.core.errors import DataError
from eddyform.core.names import as_file_name
from eddyform.fields.types import CELLS, POINTS
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.reading import open_points
from eddyform.inference.inputs.starts import as_positions
from eddyform.inference.outputs.files import FieldWriter, ParticleWriter, Timed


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
        if start.source.moves:
            ParticleWriter(name=stem, spec=self._spec, start=start).write(folder, self._formats, frames)
            return
        source, case = self._elsewhere or (start.source, start.name)
        main = FieldWriter(name=stem, spec=self._spec, start=start, source=source, case=case)
        if self._spec.history:
            main.write(folder, self._formats, frames)
        else:
            self._write_steady(folder, main, *next(iter(frames)))

    def _write_steady(self, folder: Path, main: FieldWriter, time: float, frame: Frame) -> None:
        """Write each predicted region, and then the ``main`` one."""
        spec, start = self._spec, main.start
        exact: Frame = {}
        for region in self._regions:
            if fields := on_region(spec, frame, region):
                name, source = _stem_of_region(main.name, region), start.source.regions[region]
                writer = FieldWriter(name=name, spec=spec.regions[region], start=start, source=source, case=start.name)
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
