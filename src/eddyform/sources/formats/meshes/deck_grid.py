"""The mesh of an unsolved CalculiX deck, with the points and cells that its ``.frd`` file would have."""

import io
from itertools import groupby
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_extra, import_pyvista
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.sources.formats.meshes.deck_cards import ELEMENT_TYPE, Deck, numbers_in
from eddyform.sources.formats.meshes.deck_steps import OUTPUT_CARDS

_NOT_WRITTEN = ("SPRING1", "MASS", "DCOUP3D")
_REARRANGING = ("INSTANCE", "SYSTEM", "NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "MODELCHANGE", "REFINEMESH")
# By the number of nodes. meshio knows few of the flat types, and each shape by one of these.
_FLAT_TYPES = {3: "S3", 4: "S4", 6: "STRI65", 8: "S8R"}
_ROUNDING, _SECTOR = 2e-5, np.radians(1.01)  # A .frd file has six digits, and a degree to either side of the plane.
_SOLVE_IT = "Predict from the .frd file of a run with this mesh."


def grid_of(deck: Deck) -> Any:
    """Return the elements and their nodes in the order of their numbers, as the solver writes them."""
    _check(deck)
    meshio = import_extra("meshio", "vtk", "Reading the mesh of a CalculiX deck")
    meshio._mesh.topological_dimension.setdefault("wedge15", 3)  # without which it fails on C3D15
    mesh = deck.mesh
    numbers = sorted((number for number, (family, _) in mesh.elements.items() if family), key=int)
    nodes = sorted({node for number in numbers for node in mesh.elements[number][1]}, key=int)
    if unplaced := [node for node in nodes if node not in mesh.positions]:
        raise DataError(f"{deck.file} has an element with the node {unplaced[0]}, but no such node. Add it to *NODE.")

    def type_of(number: str) -> str:
        family, corners = mesh.elements[number]
        return f"C3D{len(corners)}" if family == "C3D" else _FLAT_TYPES[len(corners)]

    # meshio keeps only the last *NODE card, and ends a card at a comment, so it gets one tidy list.
    lines = ["*NODE", *(",".join([node, *map(repr, mesh.positions[node])]) for node in nodes)]
    for kind, block in groupby(numbers, type_of):
        lines += [f"*ELEMENT,TYPE={kind}", *(",".join([number, *mesh.elements[number][1]]) for number in block)]
    read = meshio.abaqus.read(io.StringIO("\n".join(lines)))
    if not deck.named("NODEOUTPUT", "ELEMENTOUTPUT"):  # a .frd file in text has six digits of single precision
        read.points = np.char.mod("%.5e", read.points.astype(np.float32)).astype(np.float64)
    return import_pyvista("Reading the mesh of a CalculiX deck").from_meshio(read)


def has_other_nodes(deck: Deck, points: Doubles) -> bool:
    """Return whether the results at ``points`` [N, 3] cannot be from this deck, as after an edit of its mesh."""
    mesh = deck.mesh
    used = {node for family, nodes in mesh.elements.values() if family for node in nodes} & mesh.positions.keys()
    if not used or deck.missing or deck.named(*_REARRANGING):
        return False
    own, every = np.array([mesh.positions[node] for node in used]), np.array(list(mesh.positions.values()))
    allowed = _ROUNDING * np.abs(own).max()
    try:
        _check(deck)
    except DataError:  # The solver has expanded some elements, by their thickness or by a sector around the axis.
        sections = [card for card in deck.cards if card.keyword.endswith("SECTION")]
        allowed += sum(abs(number) for card in sections for row in card.rows() for number in numbers_in(row))
        allowed += max(
            (sum(numbers_in(row[1:])) for card in deck.named("NODALTHICKNESS") for row in card.rows()), default=0
        )
        families = {family for family, _ in mesh.elements.values()}
        allowed += _SECTOR * np.abs(own[:, 0]).max() if "CAX" in families else bool(families & {"CPS", "CPE"})
    gaps = PointTree(points).closest(own)[0], PointTree(every).closest(points)[0]
    return any(gap.max() > allowed for gap in gaps)


def _check(deck: Deck) -> None:
    """Refuse a deck whose results would be on other points than its own."""
    if deck.missing:
        raise DataError(f"{deck.missing[0]} is missing, though {deck.file.name} includes it. Restore it.")
    for card in deck.named(*_REARRANGING):
        is_one_part_in_place = (
            card.keyword == "INSTANCE" and not card.rows() and len(deck.named("PART", "INSTANCE")) < 3
        )
        if not is_one_part_in_place and (card.rows() or card.keyword != "SYSTEM"):
            remedy = "Write a flat deck, without parts and assemblies, that lists all nodes and elements as they are."
            raise DataError(f"{deck.file} makes, moves or removes nodes with *{card.keyword}. {remedy}")
    output = next((card.options["OUTPUT"] for card in deck.named(*OUTPUT_CARDS)[::-1] if "OUTPUT" in card.options), "")
    families = set()
    for kind in (card.options.get("TYPE", "") for card in deck.named("ELEMENT")):
        if kind in _NOT_WRITTEN:
            continue
        if not (match := ELEMENT_TYPE.match(kind)):
            problem = f"has elements of the type {kind}, whose points in the results are not known before solving"
            raise DataError(f"{deck.file} {problem}. {_SOLVE_IT}")
        families.add(family := match[1])
        if family != "C3D" and (output or ("3D" if family == "S" else "2D")) == "3D":
            remedy = f"{_SOLVE_IT} Or write *NODE FILE, OUTPUT=2D in all decks, also those that the model learns from."
            remedy += " The results then lack the bending stress." if family == "S" else ""
            raise DataError(f"{deck.file} has {kind} elements, which CalculiX expands to solids. {remedy}")
    if not families:
        raise DataError(f"{deck.file} has no solid, plane or shell elements. Give the deck of a whole job.")
