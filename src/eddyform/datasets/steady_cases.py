"""Samples of steady cases with all that is derived from them: their geometry, their measures and their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.natural_units import of_one_case
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import ANCHORS, SIZES, WALL_AREAS, WALL_VECTORS
from eddyform.cases.shapes import CaseShape
from eddyform.cases.wall_inputs import WallInputs, shown_on_region, wall_inputs_of
from eddyform.core.errors import DataError
from eddyform.core.seeding import WHOLE_DRAW, Draw
from eddyform.datasets.dataset import Dataset, Demand
from eddyform.datasets.forces.settings import obstacle_in
from eddyform.datasets.sampling import PointSampling, region_rows
from eddyform.datasets.windows import Windows
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.points import Points
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import SettledForce
from eddyform.quantities.in_batches import RESULTS, results_point
from eddyform.sources.keeping import Keep
from eddyform.sources.rows import take
from eddyform.sources.source import Source

_MOST_BYTES_IN_MEMORY = 2**30


class SteadyCases(Dataset):
    """Each case is read and derived once, as far as there is room, and a sample draws its points from that."""

    def __init__(
        self, source: Source, cases: Sequence[str], spec: DataSpec, sampling: PointSampling, demand: Demand
    ) -> None:
        self.spec, self._source, self._cases, self._sampling = spec, source, cases, sampling
        self._windows = Windows(source, dict.fromkeys(cases, 1), spec, PointSampling(), demand)
        self._keep = Keep(_MOST_BYTES_IN_MEMORY)

    def __len__(self) -> int:
        return len(self._cases)

    def sample(self, index: int, draw: Draw) -> Batch:
        whole = self._keep.get(index, lambda: self._derived(index))
        inputs, queries = self._sampling.choose(len(whole.target), index, draw, None)
        asked, regions = some_of(whole.queries, queries), dict(whole.regions)
        for name, own in self.spec.regions.items():
            regions[name] = some_of(regions[name], region_rows(own, name, len(regions[name].pos), draw))
        given = asked if inputs is queries else some_of(whole.inputs, inputs)
        drawn = replace(whole, inputs=given, queries=asked, target=take(whole.target, queries), regions=regions)
        return drawn.copy()  # or an edit of the sample would change the kept case

    def mesh(self, index: int) -> Mesh | None:
        return self._windows.mesh(index)

    def _derived(self, index: int) -> Batch:
        spec, case = self.spec, self._cases[index]
        sample = self._windows.sample(index, WHOLE_DRAW)
        shape = CaseShape(self._source, case, spec.walls.regions if spec.walls else ())
        main, regions = with_shape(
            sample.queries, sample.regions, shape, wall_inputs_of(spec, shape) if spec.walls else None
        )
        sample = replace(sample, inputs=main, queries=main, regions=regions)
        declared = Quantities(spec)
        for name, quantity in declared.of_fields.items():
            points = sample.points(declared.field_region(quantity) or QUERIES)
            misfit = obstacle_in(shape, quantity, None) if isinstance(quantity, SettledForce) else None
            if problem := misfit or quantity.obstacle(points):
                raise DataError(f"{self._source.origin}: the quantity {name} cannot be computed for {case}: {problem}")
        if not declared.results:
            return sample
        point = results_point(declared, self._source.results(case), of_one_case(self._source.parameters(case)))
        return replace(sample, regions=sample.regions | {RESULTS: point})


def with_shape(
    main: Points, regions: Mapping[str, Points], shape: CaseShape, walls: WallInputs | None
) -> tuple[Points, dict[str, Points]]:
    """All points of a case, with their measures and, given ``walls``, with what a model sees of those."""

    def completed(points: Points, region: str | None) -> Points:
        if (measures := shape.measures(region)) is not None:
            points = measures.attached_to(points)
        return points if walls is None else shown_on_region(walls, shape, points, region)

    others = {name: completed(points, name) for name, points in regions.items()}
    return completed(main, None), others | ({ANCHORS: walls.anchors()} if walls else {})


def some_of(points: Points, rows: Tensor | None) -> Points:
    """The points ``rows`` of one sample; None takes all. Their measures grow so that sums estimate those over all."""
    if rows is None:
        return points
    drawn, share = points.map(lambda values: take(values, rows), (len(rows),)), len(rows) / len(points.pos)
    measures = {name: drawn.fields[name] / share for name in (SIZES, WALL_AREAS, WALL_VECTORS) if name in drawn.fields}
    return replace(drawn, fields={**drawn.fields, **measures})
