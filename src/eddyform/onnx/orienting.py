"""Telling from bare facets what files would state: on which side the medium is, and which points share them."""

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.surfaces.facets import Facets, area_vectors, nonzero, sums_over

EXPORTED_COMPONENTS = "eddyform::Components"
"""The operator that labels each vertex of a graph with the lowest one that it is joined to."""

_SKEW = (1.0, 0.7548776662466927, 0.5698402909980532)  # along this direction, no two places of a mesh are level
_ON_THE_SURFACE, _FLAT = 1e-3, 1e-6  # of a facet's width
_MAJORITY, _BESIDE = 0.5, 2.0  # of a piece's area, and in widths of a facet
_FAR_AWAY = 1e9  # widths of a facet
_AROUND_THE_MEDIUM = 0.8  # of the domain's sides: what walls span that enclose it


def encloses_the_medium(spec: DataSpec) -> bool:
    """Return whether the medium is within the outermost of the walls."""
    if (walls := spec.walls) is None:
        return False
    is_known = walls.medium == "inside" or (walls.medium == "outside" and walls.are_closed is not None)
    if is_known or walls.is_surface:
        return walls.medium == "inside"
    return bool((torch.tensor(walls.box).diff(dim=1) > _AROUND_THE_MEDIUM * spec.physical_bounds().diff(dim=1)).all())


def areas_at(facets: Facets, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``Facets.areas_at``. The ``positions`` count as nodes if each corner is one of them."""
    corners = facets.corners.flatten(0, 1)
    gaps = (positions[nearest_rows(positions, corners, 1)[:, 0]] - corners).norm(dim=1)
    on_nodes = gaps.amax(dim=0) < _ON_THE_SURFACE * (facets.corners[:, 1] - facets.corners[:, 0]).norm(dim=1).mean()
    at_nodes, at_centres = facets.areas_at(positions, on_nodes=True), facets.areas_at(positions, on_nodes=False)
    return torch.where(on_nodes, at_nodes[0], at_centres[0]), torch.where(on_nodes, at_nodes[1], at_centres[1])


def sides_of(corners: Tensor, medium: Tensor | None, *, is_mesh: bool, encloses: bool) -> Tensor:
    """Return [F] 1 for each facet [F, D, D] that faces the medium, -1 for one that faces away, and NaN if unknown.

    A closed piece is a body, unless the medium is within it. An open one faces the positions nearest to it.

    Args:
        medium: [N, D] positions in the medium, unless the model knows only the surface.
        is_mesh: Whether those are all of a mesh. Other positions may be few, and may lie within a body.
        encloses: Whether the medium is within the outermost piece.
    """
    signs, pieces, is_closed = _pieces(corners)
    centres, vectors = corners.mean(dim=1), area_vectors(corners) * signs[:, None]
    areas, widths = vectors.norm(dim=1), _widths(corners)

    def over_pieces(values: Tensor) -> Tensor:
        return sums_over(pieces, values[:, None])[pieces, 0]

    middles = sums_over(pieces, centres * areas[:, None])[pieces] / nonzero(over_pieces(areas))[:, None]
    enclosed = over_pieces(((centres - middles) * vectors).sum(dim=1))
    bulges = torch.where(enclosed.abs() > _FLAT * over_pieces(areas * widths), enclosed.sign(), 0)
    levels = _levels(corners.flatten(0, 1))
    ends = pieces[torch.stack([levels.argmin(dim=0), levels.argmax(dim=0)]) // corners.shape[1]]
    is_container = (pieces == ends[:1]) & (pieces == ends[1:]) & encloses
    # Where nothing else tells, an open piece is trusted only if it is wound as a part of a body, or of a pipe, is.
    unknown = torch.full_like(areas, torch.nan)
    is_plausible = (bulges < 0) & is_container if encloses else bulges >= 0
    if_open = torch.where(is_plausible, 1, unknown)
    sides = torch.where(is_closed, torch.where(is_container, -bulges, bulges), if_open)
    if medium is not None:
        towards = _towards_medium(corners, medium)
        distances, facing = towards.norm(dim=1), (towards * vectors).sum(dim=1)
        # The weights fall off so fast that the near side of a body outweighs its far side, which faces away.
        votes = facing / nonzero(distances.maximum(widths)) ** (corners.shape[1] + 1)
        balance = over_pieces(votes) / nonzero(over_pieces(votes.abs()))
        is_decided, voted = balance.abs() > _MAJORITY, balance.sign()
        beside = over_pieces(areas * facing.sign() * (distances < _BESIDE * widths)) / nonzero(over_pieces(areas))
        # A few positions confirm a winding, or what the shape says. They may lie in a body, so they overrule neither.
        is_confirmed = torch.where(is_closed, (voted == sides).double(), ((voted > 0) | (bulges < 0)).double()) > 0
        is_body = is_closed & ~is_container
        sides = torch.where(is_decided & ~is_body, torch.where(is_confirmed, voted, unknown), sides)
        sides = torch.where(is_decided & is_mesh, voted, sides)
        sides = torch.where(beside.abs() > _MAJORITY, beside.sign(), sides)
    # The two sides of a wall without thickness coincide, and only their winding tells them apart.
    has_twin = _partners(_levels(centres)) != torch.arange(corners.shape[0])
    return torch.where(has_twin | (areas == 0), 1, signs * sides)


def _pieces(corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return for each facet the sign that makes it agree with most of its piece, that piece, and if it is closed."""
    count, ndim = corners.shape[:2]
    if ndim == 2:
        borders = corners.flatten(0, 1)
        directions = (torch.ones_like(corners[..., 0]) * corners.new_tensor([1, -1])).reshape(-1, 1)
    else:
        following = corners.roll(-1, dims=1)
        borders, directions = (corners + following).flatten(0, 1), (following - corners).flatten(0, 1)
    numbers = torch.arange(borders.shape[0])
    partners = _partners(_levels(borders))
    is_paired = partners != numbers
    disagree = (is_paired & ((directions * directions[partners]).sum(dim=1) > 0)).long()
    # Each facet is two vertices of a graph, as it is and turned. Those that fit together are joined.
    first, second = numbers // ndim, partners // ndim
    links = torch.cat([2 * first, 2 * first + 1]), torch.cat([2 * second + disagree, 2 * second + 1 - disagree])
    labels = torch.onnx.ops.symbolic(
        EXPORTED_COMPONENTS, (torch.arange(2 * count), *links), dtype=torch.long, shape=(2 * count,), version=1
    )
    as_it_is = labels.reshape(count, 2)[:, 0]
    pieces, signs = as_it_is // 2, 1 - 2 * (as_it_is % 2).double()
    rims = (~is_paired).double().reshape(count, ndim).sum(dim=1)
    majorities, rims = sums_over(pieces, torch.stack([signs, rims], dim=1))[pieces].unbind(dim=1)
    return torch.where(majorities < 0, -signs, signs), pieces, rims == 0


def _levels(places: Tensor) -> Tensor:
    """Return a number [N] for each of ``places`` [N, D], which is the same only for the same place."""
    x, y, *z = (places * places.new_tensor(_SKEW[: places.shape[1]])).unbind(dim=1)
    return x + y + z[0] if z else x + y  # a runtime's sum may round differently from row to row


def _partners(keys: Tensor) -> Tensor:
    """Return for each of ``keys`` [N] the row of the only other key that equals it, or else its own row."""
    ordered, order = keys.sort()
    places, beyond = torch.arange(keys.shape[0]), keys.new_full((2,), torch.nan)
    padded = torch.cat([beyond, ordered, beyond])
    second_before, before, after, second_after = (padded[places + shift] == ordered for shift in (0, 1, 3, 4))
    steps = (after & ~before & ~second_after).long() - (before & ~after & ~second_before).long()
    return torch.zeros_like(order).scatter(0, order, order[places + steps])


def _towards_medium(corners: Tensor, medium: Tensor) -> Tensor:
    """Return [F, D] the way from each facet to the nearest position that is no corner, or zero if there is none."""
    nodes, centres, width = corners.flatten(0, 1), corners.mean(dim=1), _widths(corners).mean()
    is_off = (medium - nodes[nearest_rows(nodes, medium, 1)[:, 0]]).norm(dim=1, keepdim=True) > _ON_THE_SURFACE * width
    rows = nearest_rows(torch.where(is_off, medium, _FAR_AWAY * width), centres, 1)[:, 0]
    return (medium[rows] - centres) * is_off.double()[rows]


def _widths(corners: Tensor) -> Tensor:
    """Return [F] the longest side of each facet."""
    return (corners.roll(-1, dims=1) - corners).norm(dim=2).amax(dim=1)
