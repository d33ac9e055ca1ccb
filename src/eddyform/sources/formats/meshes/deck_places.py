"""Where the supports and loads of a CalculiX deck act, in numbers that do not depend on the mesh."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from itertools import chain, pairwise

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.sources.constant_names import LOG, PLACE
from eddyform.sources.formats.meshes.deck_cards import FACES, DeckMesh

_WAYS = ("+x", "+y", "+z", "-x", "-y", "-z")
_STRAIGHT = 1e-4  # of its length: how far rounding moves the nodes of a line
_SLENDER = 2.0  # times the middle one of a model's three extents
_ROUNDED_NODES = 2e-5  # of the model's extent, with six digits
_AT_A_CORNER = 0.005  # of a face's diagonal
_FACING = 0.9  # the cosine at which a node lies behind a face, and not beside it


def totals_of(nodal_loads: dict[str, list[float]], acted_on: dict[str, list[str]], mesh: DeckMesh) -> dict[str, float]:
    totals = {}
    for name, loads in nodal_loads.items():
        total, magnitude = sum(loads), sum(map(abs, loads))
        if abs(total) > 1e-3 * magnitude:
            totals[f"{name} in total"] = total
            positions = np.array([mesh.positions[node] for node in acted_on[name] if node in mesh.positions])
            if len(positions) == len(loads):
                offsets = np.array(loads) @ positions / total - (positions.min(axis=0) + positions.max(axis=0)) / 2
                extent = np.ptp(list(mesh.positions.values()), axis=0)
                for axis in np.flatnonzero(extent):  # In a bar, this is the bending stress over the mean stress.
                    totals[f"{name} is eccentric along {'xyz'[axis]} {PLACE}"] = float(6 * offsets[axis] / extent[axis])
                totals |= _spread_of(name, np.abs(loads), positions, extent)
        else:
            totals[f"{name} as a couple"] = magnitude / 2
    return totals


def _spread_of(name: str, sizes: Doubles, positions: Doubles, extent: Doubles) -> dict[str, float]:
    """Return how far nodal loads lie from their middle, which tells an even load on a beam from two at its ends.

    Across a beam that matters little, and follows the mesh.
    """
    axis = int(extent.argmax())
    if extent[axis] <= _SLENDER * np.median(extent):
        return {}
    offsets = positions[:, axis] - np.average(positions[:, axis], weights=sizes)
    deviation = np.sqrt(np.average(offsets**2, weights=sizes))
    return {f"{name} is spread along {'xyz'[axis]} {PLACE}": float(deviation / extent[axis])}


def places_of(acted_on: dict[str, list[str]], mesh: DeckMesh) -> dict[str, float]:
    """Return where each support and load begins and ends along each axis, as a share of the model's extent."""
    if not mesh.positions:
        return {}
    everywhere = np.array(list(mesh.positions.values()))
    lower, extent = everywhere.min(axis=0), np.ptp(everywhere, axis=0)
    places = {}
    for name, members in acted_on.items():
        positions = np.array([mesh.positions[node] for node in set(members) if node in mesh.positions])
        for axis in np.flatnonzero(extent) if len(positions) else ():
            shares = (positions[:, axis] - lower[axis]) / extent[axis]
            places[f"{name} begins along {'xyz'[axis]} {PLACE}"] = float(shares.min())
            places[f"{name} ends along {'xyz'[axis]} {PLACE}"] = float(shares.max())
    return places


def supports_of(acted_on: dict[str, list[str]], mesh: DeckMesh) -> dict[str, float]:
    """Return what a support's bounding box does not show: its separate points, lines and faces, and their sizes."""
    figures: dict[str, float] = {}
    by_nodes: dict[frozenset[str], dict[str, float]] = {}  # A clamp holds the same nodes in every direction.
    for name, members in acted_on.items():
        if "*BOUNDARY" in name and (nodes := frozenset(members).intersection(mesh.positions)):
            if nodes not in by_nodes:
                pieces = Counter(_kind_of(piece, mesh) for piece in _connected(nodes, mesh))
                by_nodes[nodes] = {f", its separate {kind}": float(count) for kind, count in pieces.items()}
                by_nodes[nodes] |= {f" holds {what} {PLACE}": share for what, share in _reach(nodes, mesh).items()}
            figures |= {name + ending: value for ending, value in by_nodes[nodes].items()}
    return figures


def _reach(nodes: frozenset[str], mesh: DeckMesh) -> dict[str, float]:
    """Return the faces and the further edges among the ``nodes``, seen along the axes of the model's box."""
    faces, edges, edges_of_faces = dict[frozenset[str], list[str]](), set[frozenset[str]](), set[frozenset[str]]()
    for family, members in mesh.elements.values():
        if not family or nodes.isdisjoint(members):
            continue
        for side in FACES[len(members)] if family == "C3D" else ("0122" if len(members) % 3 == 0 else "0123",):
            corners = [members[int(corner)] for corner in side]
            held = {edge for edge in map(frozenset, pairwise([*corners, corners[0]])) if len(edge & nodes) == 2}
            edges |= held
            if nodes.issuperset(corners):
                faces[frozenset(corners)] = corners
                edges_of_faces |= held
    ends = _corners([list(edge) for edge in edges - edges_of_faces], mesh).reshape(-1, 2, 3)
    lengths = np.abs(ends[:, 1] - ends[:, 0]).sum(axis=0)
    areas = np.abs(_area_vectors(_corners(list(faces.values()), mesh).reshape(-1, 4, 3))).sum(axis=0)
    extent = np.ptp(list(mesh.positions.values()), axis=0)
    sections = np.roll(extent, 1) * np.roll(extent, 2)
    shares = {f"edges along {'xyz'[axis]}": lengths[axis] / extent[axis] for axis in np.flatnonzero(extent)}
    shares |= {f"faces across {'xyz'[axis]}": areas[axis] / sections[axis] for axis in np.flatnonzero(sections)}
    return {what: float(share) for what, share in shares.items()}


def _connected(nodes: frozenset[str], mesh: DeckMesh) -> list[set[str]]:
    """Return the groups of ``nodes`` that are joined by elements."""
    from scipy.cluster.hierarchy import DisjointSet  # takes a while to import

    groups = DisjointSet(nodes)
    for _, members in mesh.elements.values():
        for first, second in pairwise(nodes.intersection(members)):
            groups.merge(first, second)
    return list(groups.subsets())


def _kind_of(piece: set[str], mesh: DeckMesh) -> str:
    """A line that is curved counts as a face."""
    positions = np.array([mesh.positions[node] for node in piece], dtype=np.float64)
    spreads = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
    return ("points", "lines", "faces")[min(int((spreads > _STRAIGHT * spreads[0]).sum()), 2)]


def directions_of(name: str, faces: list[list[str]], mesh: DeckMesh) -> dict[str, float]:
    """Return which way a pressure on the ``faces`` would push, which tells the two sides of a thin wall apart."""
    if not _are_placed(faces, mesh):
        return {}
    everywhere = np.array(list(mesh.positions.values()))
    middle, size = (everywhere.min(axis=0) + everywhere.max(axis=0)) / 2, np.ptp(everywhere, axis=0).max()
    corners = _corners(faces, mesh) - middle
    vectors = _area_vectors(corners)
    area, heights = np.linalg.norm(vectors, axis=1).sum(), (vectors * corners.mean(axis=1)).sum(axis=1)
    # Faces in a plane through the middle look neither inwards nor outwards, however they are rounded.
    outwards = heights.sum() / (np.abs(heights).sum() + 0.02 * area * size) / 2
    pushes = {f"along {axis}": total / area for axis, total in zip("xyz", vectors.sum(axis=0), strict=True)}
    return {f"{name} pushes {way} {PLACE}": float(push) for way, push in (pushes | {"outwards": outwards}).items()}


def coverage_of(name: str, faces: list[list[str]], mesh: DeckMesh) -> dict[str, float]:
    """Return how much of the surface the ``faces`` are, in shares that stay the same when the model is stretched.

    The share of all that looks one way shows a bare side of a fin, and that of their own box a hole in a small patch.
    """
    faces = list({frozenset(face): face for face in faces}.values())
    if not _are_placed(faces, mesh):
        return {}
    corners = _corners(faces, mesh)
    are_edges = bool((corners[:, 0] == corners[:, 3]).all())
    covered, whole = _seen_from_each_way(corners), _seen_from_each_way(_skin(mesh, are_edges))
    shares = {}
    for way, part, area in zip(_WAYS, covered, whole, strict=True):
        if area > 1e-3 * whole.max():
            shares[f"{name} covers what faces {way} {PLACE}"] = float(part / area)
            if part > covered.max() / 2:  # However small a share that is.
                shares[f"{name}, the share of its area facing {way} {LOG}"] = float(np.log(part / area))
    x, y, z = np.ptp(corners, axis=(0, 1))
    if box := x + y if are_edges else x * y + y * z + z * x:
        shares[f"{name} fills its box {PLACE}"] = min(float(covered.reshape(2, 3).max(axis=0).sum() / box), 1.0)
    return shares


def filling_of(name: str, elements: Sequence[str], mesh: DeckMesh) -> dict[str, float]:
    """Return the share of their bounding box that some ``elements`` fill, and its sides, which tell of a thin layer."""
    size, sides, is_solid = _measured(elements, mesh)
    if not size:
        return {}
    (x, y, z), extent = sides, np.ptp(list(mesh.positions.values()), axis=0)
    figures = {
        f"{name}, its extent along {'xyz'[axis]} {LOG}": float(np.log(sides[axis] / extent[axis]))
        for axis in np.flatnonzero(sides > _STRAIGHT * sides.max())
    }
    if box := x * y * z if is_solid else x * y + y * z + z * x:
        figures[f"{name}, the share of its box that it fills {LOG}"] = float(np.log(size / box))
    return figures


def volume_of(name: str, elements: Set[str], mesh: DeckMesh) -> dict[str, float]:
    """Return how much of the model a load on some ``elements`` acts on, since its total grows with that."""
    share = 1.0
    if not elements >= mesh.elements.keys():
        share = _measured(elements, mesh)[0] / (_measured(mesh.elements, mesh)[0] or np.inf)
    return {f"{name}, the share of the model that it fills {LOG}": float(np.log(share))} if share else {}


def _measured(elements: Iterable[str], mesh: DeckMesh) -> tuple[float, Doubles, bool]:
    """Return the volume or area of some ``elements``, the sides [3] of their box, and whether they are solids."""
    solids, flats = [], []
    for element in elements:
        family, nodes = mesh.elements.get(element, ("", []))
        if family == "C3D":
            solids += [[nodes[int(corner)] for corner in side] for side in FACES[len(nodes)]]
        elif family:
            flats += mesh.faces(element)
    if not _are_placed(faces := solids or flats, mesh):
        return 0.0, np.zeros(3), False
    corners = _corners(faces, mesh)
    vectors, sides = _area_vectors(corners), np.ptp(corners, axis=(0, 1))
    if solids:  # by the divergence theorem
        return float(abs(np.vdot(vectors, corners.mean(axis=1) - corners[0, 0])) / 3), sides, True
    return float(np.linalg.norm(vectors, axis=1).sum()), sides, False


def gap_between(name: str, nodes: Sequence[str], faces: list[list[str]], mesh: DeckMesh) -> dict[str, float]:
    """Return how near the ``nodes`` come to the ``faces`` that they may touch, and how deep they lie behind them.

    An overlap is the load of a shrink fit, and far too small to show in the shape.
    """
    import igl  # takes a while to import

    points = np.array([mesh.positions[node] for node in set(nodes) if node in mesh.positions], dtype=np.float64)
    if not (len(points) and _are_placed(faces, mesh)):
        return {}
    corners = _corners(faces, mesh)
    pieces = ([0, 1],) if (corners[:, 0] == corners[:, 3]).all() else ([0, 1, 2], [0, 2, 3])
    simplices = np.concatenate([4 * np.arange(len(faces))[:, None] + piece for piece in pieces])
    _, nearest, feet = igl.point_mesh_squared_distance(points, corners.reshape(-1, 3), simplices)
    inwards, nearest = _area_vectors(corners), nearest % len(faces)
    inwards /= np.linalg.norm(inwards, axis=1, keepdims=True)
    distances, depths = np.linalg.norm(points - feet, axis=1), ((points - feet) * inwards[nearest]).sum(axis=1)
    gaps = np.where(depths > _FACING * distances, -depths, distances)
    closest = gaps.argmin()
    to_corners = np.linalg.norm(corners[nearest[closest]] - feet[closest], axis=1)
    if np.ptp(inwards, axis=0).max() > _STRAIGHT and to_corners.min() > _AT_A_CORNER * to_corners.max():
        return {}  # Between the nodes of a curve, the gap is that of the meshing.
    least = _ROUNDED_NODES * np.ptp(list(mesh.positions.values()), axis=0).max()
    overlap, gap = max(-gaps[closest], least), max(gaps[closest], least)
    return {f"{name}, its overlap {LOG}": float(np.log(overlap)), f"{name}, its gap {LOG}": float(np.log(gap))}


def _skin(mesh: DeckMesh, of_edges: bool) -> Doubles:
    """Return the corners [faces, 4, 3] of the faces, or of the edges of flat elements, that only one element has."""
    rows = {node: row for row, node in enumerate(mesh.positions)}
    blocks: dict[tuple[str, ...], list[list[int]]] = {}
    for family, nodes in mesh.elements.values():
        if family and not (of_edges and family == "C3D") and all(node in rows for node in nodes):
            ring = "012" if len(nodes) % 3 == 0 else "0123"
            edges = tuple(a + b + b + a for a, b in zip(ring, ring[1:] + ring[0], strict=True))
            sides = FACES[len(nodes)] if family == "C3D" else edges if of_edges else ("012" + ring[-1],)
            blocks.setdefault(sides, []).append([rows[node] for node in nodes[: int(max("".join(sides))) + 1]])
    picks = [np.array(block)[:, [list(map(int, side)) for side in sides]] for sides, block in blocks.items()]
    faces = np.concatenate([np.empty((0, 4), int), *(pick.reshape(-1, 4) for pick in picks)])
    keys = np.sort(faces, axis=1)
    keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = -1  # the two elements at a triangle may repeat different corners
    _, first, counts = np.unique(np.sort(keys, axis=1), axis=0, return_index=True, return_counts=True)
    return np.array(list(mesh.positions.values()), dtype=np.float64)[faces[first[counts == 1]]]


def _seen_from_each_way(corners: Doubles) -> Doubles:
    """Return the projected area [6] of the faces that look each of the ``_WAYS``."""
    inwards = _area_vectors(corners)
    return np.hstack([-inwards, inwards]).clip(min=0).sum(axis=0)


def _are_placed(faces: list[list[str]], mesh: DeckMesh) -> bool:
    return bool(faces) and all(len(face) == 4 for face in faces) and mesh.positions.keys() >= set(chain(*faces))


def _corners(faces: list[list[str]], mesh: DeckMesh) -> Doubles:
    return np.array([[mesh.positions[node] for node in face] for face in faces], dtype=np.float64)


def _area_vectors(corners: Doubles) -> Doubles:
    a, b, c, d = corners.swapaxes(0, 1)
    is_edge = (a == d).all(axis=1, keepdims=True)
    return np.where(is_edge, np.cross([0, 0, 1], b - a), np.cross(c - a, d - b) / 2)
