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
from eddyform.sources.formats.meshes.deck_steps import output_dimension

_NOT_WRITTEN = ("SPRING1", "MASS", "DCOUP3D")
_REARRANGING = ("INSTANCE", "SYSTEM", "NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "MODELCHANGE", "REFINEMESH")
# By the number of nodes. meshio knows few of the flat types, and each shape by one of these.
_FLAT_TYPES = {3: "S3", 4: "S4", 6: "STRI65", 8: "S8R"}
_ROUNDING, _SECTOR = 2e-5, np.radians(1.01)  # A .frd file has six digits, and a degree to either side of the plane.
_DEFAULT_THICKNESS = 1.0  # of plane elements whose section states none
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
    if not all(_is_written_as_it_is(kind, deck) for kind in _written_types(deck)):
        allowed += _greatest_expansion(deck, radius=np.abs(own[:, 0]).max())
    gaps = PointTree(points).closest(own)[0], PointTree(every).closest(points)[0]
    return any(gap.max() > allowed for gap in gaps)


def _greatest_expansion(deck: Deck, radius: float) -> float:
    """Return how far from their nodes the solver may put the points of the elements that it expands to solids."""
    sections = [card for card in deck.cards if card.keyword.endswith("SECTION")]
    of_sections = sum(abs(number) for card in sections for row in card.rows() for number in numbers_in(row))
    of_nodes = [sum(numbers_in(row[1:])) for card in deck.named("NODALTHICKNESS") for row in card.rows()]
    families = {family for family, _ in deck.mesh.elements.values()}
    unstated = _SECTOR * radius if "CAX" in families else _DEFAULT_THICKNESS if families & {"CPS", "CPE"} else 0
    return of_sections + max(of_nodes, default=0) + unstated


def _written_types(deck: Deck) -> list[str]:
    types = (card.options.get("TYPE", "") for card in deck.named("ELEMENT"))
    return [kind for kind in types if kind not in _NOT_WRITTEN]


def _is_written_as_it_is(kind: str, deck: Deck) -> bool:
    if not (match := ELEMENT_TYPE.match(kind)):
        return False
    return match[1] == "C3D" or (output_dimension(deck.cards) or ("3D" if match[1] == "S" else "2D")) != "3D"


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
    if not _written_types(deck):
        raise DataError(f"{deck.file} has no solid, plane or shell elements. Give the deck of a whole job.")
    for kind in _written_types(deck):
        if not (match := ELEMENT_TYPE.match(kind)):
            problem = f"has elements of the type {kind}, whose points in the results are not known before solving"
            raise DataError(f"{deck.file} {problem}. {_SOLVE_IT}")
        if not _is_written_as_it_is(kind, deck):
            remedy = f"{_SOLVE_IT} Or write *NODE FILE, OUTPUT=2D in all decks, also those that the model learns from."
            remedy += " The results then lack the bending stress." if match[1] == "S" else ""
            raise DataError(f"{deck.file} has {kind} elements, which CalculiX expands to solids. {remedy}")
