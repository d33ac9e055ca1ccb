"""The solver's own values on the walls of some training cases, from which a force is settled and checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from eddyform.batch.natural_units import of_one_case
from eddyform.batch.wall_units import WALL_AREAS
from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.surface import Surface, is_surface, joined
from eddyform.quantities.force import Force
from eddyform.quantities.quantity import RegionValues
from eddyform.sources.source import Source

_POINTS_BESIDE = 8


class SolvedWalls:
    """Holds the last frame of each case in ``shapes``. ``case`` and ``shape`` are the first of them.

    The regions ``with_fields`` have values of their own. Any other wall takes the values of the main region beside it.
    """

    def __init__(self, source: Source, shapes: Mapping[str, CaseShape], with_fields: Collection[str]) -> None:
        self.source, self.shapes, self._with_fields = source, shapes, with_fields
        self.case, self.shape = next(iter(shapes.items()))
        self._frames: dict[tuple[str, str | None], Doubles] = {}
        self._trees: dict[str, PointTree] = {}
        for case, shape in shapes.items():  # case by case, since a reader keeps the regions of one case only
            for name in with_fields:
                self._frame(case, name)
                shape.mesh(name)
                shape.positions(name)

    def holder(self, region: str | None) -> str | None:
        """Return the region whose fields are summed over the wall ``region``."""
        return region if region in self._with_fields else None

    def covers_all_walls(self, force: Force) -> bool:
        return force.region is None or set(force.regions) >= set(wall_regions(self.source))

    def region(self, name: str | None) -> Source:
        return self.source if name is None else self.source.regions[name]

    def has(self, region: str | None, field: str) -> bool:
        return field in (*self.region(region).channels, *self.region(region).vectors)

    def values(self, case: str, region: str | None, *fields: str) -> Doubles:
        """Return [N, k] some fields or channels, side by side."""
        source = self.region(region)
        channels = [channel for field in fields for channel in source.vectors.get(field, (field,))]
        return self._frame(case, region)[:, list(map(source.channels.index, channels))]

    def _frame(self, case: str, region: str | None) -> Doubles:
        if (case, region) not in self._frames:
            source = self.region(region)
            self._frames[case, region] = source.frame(case, source.num_frames(case) - 1).double().numpy()
        return self._frames[case, region]

    def surface(self, case: str, regions: Sequence[str | None]) -> Surface:
        """Return the facets over which a force on ``regions`` is summed."""
        shape = self.shapes[case]
        is_volume = not is_surface(shape.mesh(None))
        return joined([shape.walls if name is None and is_volume else shape.surface(name) for name in regions])

    def force(self, case: str, force: Force, wall: str | None, holder: str | None) -> dict[str, float]:
        """Return the parts of ``force`` on one ``wall``, from the fields of the region ``holder``."""
        shape = self.shapes[case]
        points = shape.points(holder, shape.measures(holder, beside=None if holder else wall))
        fields = {name: torch.from_numpy(self.values(case, holder, name)) for name in force.fields}
        values = RegionValues(points=points, fields=fields, parameters=of_one_case(self.source.parameters(case)))
        return {name: float(part) for name, part in replace(force, region=wall)(values).items()}

    def shear_along_flow(self, force: Force, velocity: Sequence[str]) -> float:
        """Return the mean cosine between the shear and the flow beside the wall, weighted by the size of both.

        A fluid drags a wall along with it, so this is near 1 for the stress on the wall, and near -1 for that on the
        fluid. It is 0 where the cases have no flow beside the wall. ``velocity`` are the main region's channels.
        """
        assert force.shear is not None
        along = size = 0.0
        for case, shape in self.shapes.items():
            if not velocity or is_surface(shape.mesh(None)):
                continue
            for wall in force.regions:
                holder = self.holder(wall)
                areas = shape.measures(holder, beside=None if holder else wall)[WALL_AREAS].numpy()
                on_wall = np.flatnonzero(areas > 0)
                shear = self.values(case, holder, force.shear)[on_wall, : len(velocity)] * areas[on_wall, None]
                flow = self._flow_beside(case, holder, on_wall, velocity)[:, : shear.shape[1]]
                along += float((shear * flow).sum())
                size += float(np.linalg.norm(shear, axis=1) @ np.linalg.norm(flow, axis=1))
        return along / size if size else 0.0

    def _flow_beside(self, case: str, holder: str | None, rows: np.ndarray, velocity: Sequence[str]) -> Doubles:
        """Return [n, D] the velocity near some ``rows`` of a wall, less that of the wall itself where that is known."""
        shape = self.shapes[case]
        if case not in self._trees:
            places = shape.positions(None)
            self._trees[case] = PointTree(places, min(_POINTS_BESIDE, len(places)))
        near = self._trees[case].closest(shape.positions(holder)[rows])[1]
        flow = self.values(case, None, *velocity)[near]
        if all(self.has(holder, channel) for channel in velocity):
            flow = flow - self.values(case, holder, *velocity)[rows, None]
        return np.asarray(flow[np.arange(len(flow)), flow.any(axis=2).argmax(axis=1)])
