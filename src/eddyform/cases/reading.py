"""Reading a ``Case`` from a source. Everything that needs VTK or NumPy ends here."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.natural_units import of_one_case
from eddyform.batch.spec import DataSpec
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.case import MAIN, Boundary, Case, Geometry, Region, RegionName, Sites
from eddyform.cases.conforming import with_names_of
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import DataError
from eddyform.geometry.mesh import grid_edges, mesh_areas, mesh_edges
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import areas_at_values, is_surface, sums_by
from eddyform.sources.source import Source

_WALLS = "(walls)"


def read_case(spec: DataSpec, source: Source, name: str) -> Case:
    """Return the case ``name`` of a source whose channels have the names that ``spec`` gives them."""
    regions: dict[RegionName, Region] = {MAIN: read_region(source, name)}
    regions |= {region: read_region(source.regions[region], name) for region in spec.regions}
    return Case(
        name=name,
        origin=source.origin,
        regions=regions,
        parameters=partial(_parameters, spec, source, name),
        geometry=partial(_geometry, spec, source, name),
        boundary_values=partial(boundary_values, spec, source, name),
        edges=partial(read_edges, spec, source, name),
        areas=partial(_areas, source, name),
        results=partial(source.results, name),
    )


def read_region(source: Source, name: str) -> Region:
    return Region(
        channels=source.channels,
        static_channels=source.static_channels,
        num_frames=source.num_frames(name),
        positions=partial(source.position_rows, name),
        frame=partial(source.frame_rows, name),
    )


def shape_of(spec: DataSpec, source: Source, name: str) -> CaseShape:
    """Return the meshes of a case, with the walls or the boundaries that ``spec`` names."""
    if spec.boundaries:
        return BoundedShape(spec, source, name)
    return CaseShape(source, name, spec.walls.regions if spec.walls else ())


def geometry_of(spec: DataSpec, shape: CaseShape, regions: Iterable[str]) -> Geometry:
    """Turn the meshes of a case into tensors. ``regions`` are the further regions that the case has."""
    measures = {}
    surfaces = set()
    if not spec.history:
        for region in (MAIN, *regions):
            measures[region] = shape.measures(region)
            if region is not MAIN and is_surface(shape.mesh(region)):
                surfaces.add(region)
    geometry = Geometry(measures=measures, surfaces=frozenset(surfaces))
    if spec.walls is None:
        return geometry
    if spec.walls.is_surface and not spec.walls.regions:
        shape.require_surface()
    boundaries = _boundaries(spec, shape)
    outlines = [] if spec.walls.is_surface else [Facets.of(surface) for surface in shape.other_boundaries()]
    return replace(geometry, boundaries=boundaries, outlines=outlines)


def boundary_values(spec: DataSpec, source: Source, name: str, boundary: str) -> Region:
    return read_region(with_names_of(source.regions[boundary], replace(spec, regions={})), name)


def read_edges(spec: DataSpec, source: Source, name: str) -> Tensor | None:
    mesh = source.mesh(name)
    if mesh is None:
        grid = source.grid(name)
        return None if grid is None else grid_edges(grid)
    location = "cells" if mesh.on_cells else "points"
    if spec.edges_join not in (None, location):
        raise DataError(
            f"{source.origin}: {name} has its values on {location}, but the model follows the edges "
            f"between {spec.edges_join}. Give it values on those, with layout.location for a VTK file."
        )
    return mesh_edges(mesh)


def _parameters(spec: DataSpec, source: Source, name: str, step: int) -> dict[str, Tensor]:
    if not spec.parameters:
        return {}
    return of_one_case(source.parameters_at(name, step) if step else source.parameters(name))


def _geometry(spec: DataSpec, source: Source, name: str) -> Geometry:
    return geometry_of(spec, shape_of(spec, source, name), spec.regions)


def _areas(source: Source, name: str) -> Tensor | None:
    mesh = source.mesh(name)
    return None if mesh is None else mesh_areas(mesh)


def _boundaries(spec: DataSpec, shape: CaseShape) -> dict[str, Boundary]:
    assert spec.walls is not None
    all_walls = shape.walls  # This refuses a case without any.
    if not spec.walls.regions:
        return {_WALLS: Boundary(facets=Facets.of(all_walls), is_wall=True)}
    boundaries = {}
    for name in dict.fromkeys((*spec.walls.regions, *spec.boundaries)):
        sites = _sites(spec, shape, name) if isinstance(shape, BoundedShape) and name in spec.boundaries else None
        facets = Facets.of(shape.surface(name))
        boundaries[name] = Boundary(facets=facets, is_wall=name in spec.walls.regions, sites=sites)
    return boundaries


def _sites(spec: DataSpec, shape: BoundedShape, name: str) -> Sites:
    """Return the points of a boundary: those of its own values, or else its nodes or the centres of its facets."""
    assert spec.walls is not None
    surface = shape.surface(name)
    if name in shape.in_files and (mesh := shape.mesh(name)) is not None:
        positions, vectors = shape.positions(name), areas_at_values(surface, mesh)[1]
    elif spec.walls.has_points_on_walls:
        positions, node_of_corner = np.unique(surface.corners.reshape(-1, spec.ndim), axis=0, return_inverse=True)
        shares = np.repeat(surface.vectors / spec.ndim, spec.ndim, axis=0)
        vectors = sums_by(node_of_corner.ravel(), shares)
    else:
        positions, vectors = surface.centres, surface.vectors
    return Sites(positions=torch.tensor(positions), vectors=torch.tensor(vectors), depth=surface.depth)
