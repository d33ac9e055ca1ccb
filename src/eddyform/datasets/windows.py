"""Samples cut from the cases of any source."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor

from eddyform.batch.batch import AREAS, LATER_FRAMES, TARGET, Batch, Edges
from eddyform.batch.boundaries import BOUNDARY
from eddyform.batch.coarse_graphs import coarse_edges
from eddyform.batch.spec import DataSpec
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.case_boundary import BoundaryGeometry, CaseBoundary, with_given_values
from eddyform.cases.cutting import Cutter
from eddyform.cases.driving import driven_by
from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset, Demand
from eddyform.datasets.sampling import PointSampling, region_rows
from eddyform.fields.meaning import LABELS
from eddyform.geometry.mesh import Mesh, mesh_areas
from eddyform.geometry.points import Points
from eddyform.sources.keeping import Keep
from eddyform.sources.memory import Notices
from eddyform.sources.rows import take
from eddyform.sources.source import Source

_MOST_BYTES_OF_GEOMETRY = 2**28


class Windows(Dataset):
    """``history`` frames in, the next frame out, for each step of each case.

    With ``spec.trajectories`` a sample is a whole case instead, and so it is for steady data, which has no history.
    ``steps`` has the cases, with the number of steps to take from each. A trajectory begins at ``start_frame``.
    """

    def __init__(
        self,
        source: Source,
        steps: Mapping[str, int],
        spec: DataSpec,
        sampling: PointSampling,
        demand: Demand,
        weights: str | None = None,
        start_frame: int = 0,
    ) -> None:
        self.spec, self.cases = spec, list(steps)
        self._source, self._steps, self._sampling, self._weights = source, steps, sampling, weights
        self._starts = list(accumulate((1 if spec.trajectories else count for count in steps.values()), initial=0))
        self._geometry = Keep(_MOST_BYTES_OF_GEOMETRY)  # Samples get copies of it, since a user may edit them.
        self._demand, self._start_frame, self._notices = demand, start_frame, Notices()
        self._with_areas = demand.areas and self._areas_of(self.cases[0]) is not None
        if demand.mesh_edges:  # so that files without cells are refused before training starts
            self._edges_of(self.cases[0], Cutter(spec, source, self.cases[0], 0))

    def __len__(self) -> int:
        return self._starts[-1]

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, from_start = self.spec, self._demand.from_start
        number = bisect_right(self._starts, index) - 1
        case, timestep = self.cases[number], index - self._starts[number] + self._start_frame
        if from_start and torch.rand((), generator=draw.generator("start")) < from_start:
            timestep = 0
        parameters = self._source.parameters(case) if spec.parameters else {}
        cutter = Cutter(spec, self._source, case, timestep, parameters)
        inputs, queries = self._sampling.choose(cutter.size, index, draw, self._point_weights(case, cutter.size))
        boundary = self._boundary_of(case) if spec.boundaries else None

        def points(rows: Tensor | None) -> Points:
            return cutter.points(rows) if boundary is None else boundary.shown_to(cutter.points(rows), rows)

        asked = points(queries)
        if spec.history:
            asked, target = self._with_future(asked, cutter, queries, case, timestep)
        else:
            target = cutter.present_target(queries)
        if self._with_areas:
            if (areas := self._areas_of(case)) is None:
                origin = self._source.origin
                raise DataError(f"{origin}: {case} has no cells to weigh by, unlike {self.cases[0]}. Remove it.")
            asked = asked.with_field(AREAS, take(areas, queries).clone(), LABELS)
        clock = {"timestep": torch.tensor([timestep]), "num_timesteps": torch.tensor([self._steps[case]])}
        sample = Batch(
            inputs=asked if inputs is queries else points(inputs),
            queries=asked,
            target=target,
            conditions=spec.conditions(parameters) | clock,
            edges=self._edges_of(case, cutter) if self._demand.mesh_edges else {},
            regions={name: self._region(cutter.region(name), name, draw) for name in spec.regions},
        )
        if not (spec.changing_parameters or boundary):
            return sample
        steps = (timestep, *self._later_steps(case, timestep))
        at_steps = [
            self._source.parameters_at(case, step) if spec.changing_parameters else parameters for step in steps
        ]
        if boundary is not None:
            sites = with_given_values(spec, boundary.sites, self._source.regions.get, case, steps, at_steps)
            sample = replace(sample, regions=sample.regions | {BOUNDARY: sites})
        return driven_by(sample, spec, at_steps)

    def mesh(self, index: int) -> Mesh | None:
        return self._source.mesh(self.cases[bisect_right(self._starts, index) - 1])

    def _edges_of(self, case: str, cutter: Cutter) -> dict[str, Edges]:
        def found() -> dict[str, Edges]:
            mesh = cutter.edges()
            return {"mesh": mesh} | (coarse_edges(mesh, cutter.size) if self._demand.coarse_graphs else {})

        return {name: edges.copy() for name, edges in self._geometry.get(("edges", case), found).items()}

    def _boundary_of(self, case: str) -> BoundaryGeometry:
        def derived() -> BoundaryGeometry:
            shape = BoundedShape(self.spec, self._source, case)
            geometry = CaseBoundary(self.spec, shape).geometry
            for doubt in shape.doubts:
                self._notices.once(f"{self._source.origin}: {case}", doubt)
            return geometry

        return self._geometry.get(("boundary", case), derived)

    def _later_steps(self, case: str, timestep: int) -> list[int]:
        """The frames of a sample that follow its input. At the end of a case, the last repeats."""
        last = self._steps[case]
        count = last - timestep if self.spec.trajectories else self.spec.lookahead
        return [min(timestep + step, last) for step in range(1, count + 1)]

    def _with_future(
        self, points: Points, cutter: Cutter, rows: Tensor | None, case: str, timestep: int
    ) -> tuple[Points, Tensor]:
        """``points`` with what lies beyond the target, and that target."""
        spec, steps = self.spec, self._later_steps(case, timestep)
        features_change = not set(spec.input_fields) <= set(self._source.static_channels)
        needs_features = features_change and (spec.trajectories or len(steps) > 1)
        frames, features = cutter.later(rows, steps, features=needs_features)
        if needs_features:
            points = cutter.with_later_features(points, features)
        if spec.trajectories:
            return points, frames
        if len(steps) > 1:
            points = points.with_field(LATER_FRAMES, frames[..., 1:], spec.meanings()[TARGET])
        return points, frames[..., 0]

    def _region(self, cutter: Cutter, name: str, draw: Draw) -> Points:
        return cutter.points_with_target(region_rows(self.spec.regions[name], name, cutter.size, draw))

    def _areas_of(self, case: str) -> Tensor | None:
        def measured() -> Tensor | None:
            mesh = self._source.mesh(case)
            return None if mesh is None else mesh_areas(mesh)

        return self._geometry.get(("areas", case), measured)

    def _point_weights(self, case: str, size: int) -> Tensor | None:
        if self._weights is None:
            return None
        weights = self._source.sampling_weights(case, self._weights)
        if weights.shape != (size,) or not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
            raise DataError(
                f"{self._source.origin}: the sampling weights '{self._weights}' of {case} must be {size} finite "
                "numbers, none negative and not all zero."
            )
        return weights
