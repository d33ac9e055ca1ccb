"""Integrals over quadratic and higher cells, whose nodes stand for very unequal shares of them."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh

_ORDER = 4  # Gauss points along each axis
_STEP = 1e-4  # of the central differences for the derivatives of the shape functions
_CELLS_AT_ONCE = 4096


def has_higher_cells(mesh: Mesh) -> bool:
    """Return whether the values are on the nodes of cells that interpolate them by more than straight lines."""
    from vtkmodules.vtkCommonDataModel import vtkCellTypeUtilities

    return not mesh.on_cells and not all(map(vtkCellTypeUtilities.IsLinear, mesh.dataset.distinct_cell_types))


def volumes_at_nodes(mesh: Mesh) -> Doubles:
    """Return [N] the integral of each node's shape function. At a corner it may be negative."""
    volumes = np.zeros(mesh.dataset.n_points)
    for _, nodes, shapes, tangents in _integrated(mesh.dataset):
        stretch = np.sqrt(np.abs(np.linalg.det(tangents @ tangents.swapaxes(2, 3))))
        np.add.at(volumes, nodes, stretch @ shapes)
    return mesh.in_case_order(volumes)


def area_vectors_at_nodes(mesh: Mesh, cell_vectors: Doubles) -> Doubles:
    """Return [N, D] each node's shape function integrated with the normal, which follows ``cell_vectors``."""
    vectors = np.zeros((mesh.dataset.n_points, len(mesh.axes)))
    for cells, nodes, shapes, tangents in _integrated(mesh.dataset):
        if tangents.shape[2] == 2:
            normals = np.cross(tangents[:, :, 0], tangents[:, :, 1])[..., mesh.axes]
        else:
            normals = tangents[:, :, 0][..., mesh.axes[::-1]] * [1, -1]
        sides = np.sign((normals.sum(axis=1) * cell_vectors[cells]).sum(axis=1))
        np.add.at(vectors, nodes, np.einsum("c,cqd,qn->cnd", sides, normals, shapes))
    return mesh.in_case_order(vectors)


def _integrated(dataset: Any) -> Iterator[tuple[np.ndarray, np.ndarray, Doubles, Doubles]]:
    """Yield C cells of one kind and of the highest dimension d at a time.

    With them come their nodes [C, n], the shape functions [Q, n] at the Gauss points times the weights of those, and
    the tangents [C, Q, d, 3] there.
    """
    grid = dataset.cast_to_unstructured_grid()
    points, offsets = np.asarray(grid.points, dtype=np.float64), grid.cell_offsets
    kinds = np.unique(np.column_stack([grid.celltypes, np.diff(offsets)]), axis=0, return_inverse=True)[1].ravel()
    for kind in range(kinds.max() + 1):
        cells = np.flatnonzero(kinds == kind)
        if grid.GetCell(cells[0]).GetCellDimension() < grid.GetMaxSpatialDimension():
            continue
        shapes, derivatives = _shape_functions(grid.GetCell(cells[0]))
        for part in np.array_split(cells, len(cells) // _CELLS_AT_ONCE + 1):
            nodes = grid.cell_connectivity[offsets[part, None] + np.arange(shapes.shape[1])]
            yield part, nodes, shapes, np.einsum("qdn,cnx->cqdx", derivatives, points[nodes])


def _shape_functions(cell: Any) -> tuple[Doubles, Doubles]:
    """Return VTK's shape functions [Q, n] times the Gauss weights, and their derivatives [Q, d, n]."""
    dimension = cell.GetCellDimension()

    def values_at(place: Doubles) -> Doubles:
        values = [0.0] * cell.GetNumberOfPoints()
        cell.InterpolateFunctions(np.pad(place, (0, 3 - dimension)).tolist(), values)
        return np.array(values)

    places, weights = _gauss_points(dimension, cell.GetNumberOfEdges())
    steps = _STEP * np.eye(dimension)
    derivatives = [[(values_at(at + step) - values_at(at - step)) / (2 * _STEP) for step in steps] for at in places]
    return np.array([values_at(place) for place in places]) * weights[:, None], np.array(derivatives)


def _gauss_points(dimension: int, edges: int) -> tuple[Doubles, Doubles]:
    """Return the places [Q, d] and weights [Q] in the part of the unit cube that a cell's coordinates span."""
    along, shares = np.polynomial.legendre.leggauss(_ORDER)
    places = np.array(list(product((along + 1) / 2, repeat=dimension)))
    weights = np.array(list(product(shares / 2, repeat=dimension))).prod(axis=1)
    # A triangle and a wedge are a simplex in two axes, and a tetrahedron in three. The cube is squeezed into that.
    simplex_axes = {(2, 3): 2, (3, 9): 2, (3, 6): 3}.get((dimension, edges), 0)
    for axis in range(1, simplex_axes):
        room = 1 - places[:, :axis].sum(axis=1)
        places[:, axis] *= room
        weights *= room
    return places, weights
