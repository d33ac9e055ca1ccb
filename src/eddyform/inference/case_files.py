"""The files of the predicted cases: one set for the main region, and one for each further one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.types import CELLS, POINTS
from eddyform.inference.cases import InputCases, Start
from eddyform.inference.destination import Destination
from eddyform.inference.frames import Frame, on_region
from eddyform.inference.inputs import open_points
from eddyform.inference.outputs import Prediction, Timed
from eddyform.inference.state import as_positions


class CaseFiles:
    """Refuses at once if a file for one of the ``stems`` is in the way.

    Attributes:
        queries: [Q, D] the points of the file ``queries``, on which the main region is then written.
    """

    def __init__(
        self,
        inputs: InputCases,
        stems: Sequence[str],
        folder: Path,
        formats: Sequence[str],
        overwrite: bool,
        queries: Path | None,
    ) -> None:
        spec = inputs.predictor.spec
        self._spec, self._formats = spec, formats
        regions = [region for region, own in spec.regions.items() if own.fields and region in inputs.source.regions]
        names = [*stems, *(f"{stem}.{region}" for stem in stems for region in regions)]
        self.destination = Destination(folder, names, formats, overwrite, [inputs.path, queries or inputs.path])
        self.queries: Tensor | None = None
        self._elsewhere = None
        if queries is not None:
            mesh = inputs.source.mesh(inputs.names[0])
            points = open_points(queries, mesh.axes if mesh else tuple(range(spec.ndim)))
            self._elsewhere = points, points.cases[0]
            self.queries = as_positions(spec, str(queries), points.positions(points.cases[0]))

    def write(self, start: Start, stem: str, frames: Iterable[Timed]) -> Iterator[Path]:
        geometry = self._elsewhere or (None if start.source.moves else (start.source, start.case))
        main = Prediction(name=stem, spec=self._spec, state=start.state, geometry=geometry)
        if self._spec.history:
            yield from main.write(self.destination, self._formats, frames)
        else:
            yield from self._write_steady(main, start, *next(iter(frames)))

    def _write_steady(self, main: Prediction, start: Start, time: float, frame: Frame) -> Iterator[Path]:
        """Each predicted region, and then the ``main`` one."""
        spec = self._spec
        exact: Frame = {}
        for region, own in ((region, own) for region, own in spec.regions.items() if region in start.state.regions):
            if fields := on_region(spec, frame, region):
                geometry = start.source.regions[region], start.case
                there = Prediction(name=f"{main.name}.{region}", spec=own, state=start.state, geometry=geometry)
                yield from there.write(self.destination, self._formats, [(time, fields)])
            if region in (CELLS, POINTS) and self.queries is None:
                exact |= fields
        # A model of the centres of cells has nothing to say of the volume on the wall itself.
        if self.queries is not None or not (start.is_bare and spec.walls and spec.walls.regions):
            fields = on_region(spec, frame, None)
            yield from replace(main, exact=exact).write(self.destination, self._formats, [(time, fields)])


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """What the files of each case are called."""
    stems, owners = {name: name.replace("/", "_") for name in names}, dict[str, str]()
    for name, stem in stems.items():
        if (other := owners.setdefault(stem, name)) != name:
            raise DataError(f"the cases {other} and {name} would both be written as {stem}. Rename one of them.")
    return stems
