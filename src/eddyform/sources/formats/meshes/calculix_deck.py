"""Reading the settings in the ``.inp`` deck of a CalculiX result: its materials, sections, supports and loads.

The settings depend neither on how the mesh is numbered nor on what its sets and materials are called.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from eddyform.files.text import decode_text
from eddyform.sources.reading import reading
from eddyform.sources.source import KIND, PLACE

_KEYWORD_LINE = re.compile(r"^[ \t]*\*(?!\*)(.*)", re.MULTILINE)
_INCLUDE = re.compile(r"^[ \t]*\*[ \t]*INCLUDE[ \t]*,[ \t]*INPUT[ \t]*=(.*)", re.IGNORECASE | re.MULTILINE)
_MOST_NUMBERED = 12  # beyond this there may be a section for each element, or a table for each node

# CalculiX ignores the blanks in a keyword, so these are spelled without them.
_OF_A_MATERIAL = re.compile(
    r"(HYPER)?ELASTIC|HYPERFOAM|PLASTIC|DEFORMATIONPLASTICITY|CYCLICHARDENING|CREEP|DENSITY|EXPANSION|CONDUCTIVITY"
    r"|SPECIFIC\w+|USERMATERIAL|MOHRCOULOMB\w*|ELECTRICALCONDUCTIVITY|MAGNETICPERMEABILITY|FLUIDCONSTANTS"
)
_SECTION = re.compile(r"(SOLID|SHELL|MEMBRANE|BEAM)SECTION")
_PROCEDURE = re.compile(
    r"STATIC|VISCO|DYNAMIC|MODALDYNAMIC|STEADYSTATEDYNAMICS|FREQUENCY|BUCKLE|HEATTRANSFER"
    r"|(UN)?COUPLEDTEMPERATURE-DISPLACEMENT"
)
# Each line of these cards begins with a node, an element or a set.
_ON_THE_MESH = re.compile(r"DLOAD|DSLOAD|DFLUX|FILM|RADIATE|TEMPERATURE|INITIALCONDITIONS|NODALTHICKNESS")
_ON_FACES = ("P", "S", "F", "R", "RCR")
_ONLY_NUMBERS = re.compile(
    r"AMPLITUDE|FRICTION|SURFACEBEHAVIOR|GAPCONDUCTANCE|SPRING|DASHPOT|MASS|DAMPING|MODALDAMPING|PHYSICALCONSTANTS"
    r"|ORIENTATION|TRANSFORM"
)
_JOINT = re.compile(r"TIE|CONTACTPAIR|EQUATION|MPC|RIGIDBODY|(DISTRIBUTING)?COUPLING|PRE-TENSIONSECTION")
_ELEMENT_TYPE = re.compile(r"D?(C3D|CPS|CPE|CAX|C2D|M3D|S)(\d+)")
# By an element's number of nodes, the four corners of each face, wound so that the normal points inwards.
_FACES = {
    **dict.fromkeys((4, 10), ("0122", "0311", "1322", "2300")),
    **dict.fromkeys((6, 15), ("0122", "3544", "0341", "1452", "2530")),
    **dict.fromkeys((8, 20), ("0123", "4765", "0451", "1562", "2673", "3740")),
}
_OPTIONS = ("TYPE", "HARDENING", "LAW", "ZERO", "SECTION", "OFFSET", "PRESSURE-OVERCLOSURE", "ALPHA", "BETA")


@dataclass
class _Card:
    keyword: str
    options: dict[str, str]
    text: str

    def rows(self, least_words: int = 1) -> list[list[str]]:
        lines = re.sub(r"[ \t]", "", self.text.upper()).split()
        rows = [line.rstrip(",").split(",") for line in lines if not line.startswith("**")]
        return [row for row in rows if len(row) >= least_words]


@dataclass
class _Mesh:
    """The nodes and the elements by their numbers. ``sets`` has the sets of both, by ``NSET`` or ``ELSET`` and name."""

    positions: dict[str, list[float]] = field(default_factory=dict)
    elements: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    sets: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    surfaces: dict[str, list[list[str]]] = field(default_factory=dict)

    def named(self, name: str, kind: str = "NSET") -> list[str]:
        """Return the members of a set, or else the one node or element that has this number."""
        return list(dict.fromkeys(self.sets.get((kind, name), [name.lstrip("0")])))

    def faces(self, name: str, label: str = "") -> list[list[str]]:
        """Return the nodes of each face that a label such as P3 picks, or else of each whole element."""
        number = int(re.sub(r"\D", "", label) or 0)
        if not number and name in self.surfaces:
            sides = [
                (row[0], row[1].replace("SNEG", "S1").replace("SPOS", "S2")) for row in self.surfaces[name] if row[1:]
            ]
            return [face for target, side in sides if not side.isalpha() for face in self.faces(target, side)]
        faces = []
        for family, nodes in filter(None, map(self.elements.get, self.named(name, "ELSET"))):
            corners = 3 if len(nodes) % 3 == 0 else 4
            edge = number - 2 * (family == "S" and not label.startswith("ED"))  # a shell's sides come before its edges
            if family == "C3D" and number:
                nodes = [nodes[int(corner)] for face in _FACES[len(nodes)][number - 1 : number] for corner in face]
            elif family and family != "C3D":
                order = [edge - 1, edge, edge, edge - 1] if edge > 0 else [0, 1, 2, corners - 1]
                nodes = [nodes[corner % corners] for corner in order]
            faces.append(nodes)
        return faces


def deck_files(deck: Path) -> list[Path]:
    files: list[Path] = []
    _whole_text(deck, deck.parent, files)
    return files


def deck_settings(deck: Path) -> dict[str, float]:
    """Return the deck's part of ``Source.constants``."""
    with reading(deck, "a readable CalculiX deck"):
        cards = list(_cards(_whole_text(deck, deck.parent, [])))
        values = _materials_and_sections(cards)
        settings = _loads_and_supports(cards, values)
    for name, numbers in values.items():
        settings |= _summarised(name, numbers)
    constants = {f"the deck: {name}": value for name, value in settings.items()}
    types = [card.options.get("TYPE", "") for card in cards if card.keyword == "ELEMENT"]
    families = {kind[1] for kind in map(_ELEMENT_TYPE.match, types) if kind}
    constants |= {f"an element{KIND}{family}": 1.0 for family in sorted(families)}
    if "CAX" in families:  # A .frd file has axisymmetric elements as plane ones, and only the deck tells.
        constants["axisymmetric"] = 1.0
    return constants


def _whole_text(file: Path, folder: Path, files_read: list[Path]) -> str:
    """Return the text of ``file`` with its includes, which the solver looks for from its working ``folder``."""
    if not file.is_file() or files_read.count(file) > _MOST_NUMBERED:
        return ""
    files_read.append(file)
    with reading(file, "a readable CalculiX deck"):
        text = decode_text(file.read_bytes())
    return _INCLUDE.sub(lambda line: _whole_text(folder / line[1].strip().strip('"'), folder, files_read), text)


def _cards(text: str) -> Iterator[_Card]:
    pieces = _KEYWORD_LINE.split(text)
    for line, body in zip(pieces[1::2], pieces[2::2], strict=True):
        keyword, *options = "".join(line.upper().split()).split(",")
        yield _Card(keyword, dict(option.partition("=")[::2] for option in options if option), body)


def _materials_and_sections(cards: Sequence[_Card]) -> dict[str, list[float]]:
    """Return the values of each section and of its material. A material that no section uses has no effect."""
    materials: dict[str, list[_Card]] = defaultdict(list)
    material = ""
    for card in cards:
        if card.keyword == "MATERIAL":
            material = card.options.get("NAME", "")
        elif _OF_A_MATERIAL.fullmatch(card.keyword):
            materials[material].append(card)

    values: dict[str, list[float]] = defaultdict(list)
    sections = [card for card in cards if _SECTION.fullmatch(card.keyword)]
    for number, section in enumerate(sections, start=1):
        prefix = f"section {number}" if len(sections) <= _MOST_NUMBERED else "sections"
        layers = section.rows() if "COMPOSITE" in section.options else []
        _add_card(values, prefix, section)
        for name in [section.options.get("MATERIAL", ""), *(layer[2] for layer in layers if layer[2:])]:
            for card in materials.get(name, ()):
                _add_card(values, prefix, card)
    return values


def _add_card(values: dict[str, list[float]], prefix: str, card: _Card) -> None:
    name = f"{prefix} *{card.keyword}".strip()
    rows = card.rows()
    if card.keyword == "BEAMSECTION":
        rows = rows[:1]  # the second line is a direction, which turns with the shape
    numbers = _numbers([word for row in rows for word in row])
    for place, number in enumerate(numbers, start=1):
        values[f"{name} [{place}]" if place <= _MOST_NUMBERED else f"{name} [further]"].append(number)
    for option, word in card.options.items():
        if option in _OPTIONS and (numbers := _numbers([word])):
            values[f"{name} {option}"] += numbers
        elif option in _OPTIONS and word != "ISO":
            values[f"{name} {option} is {word}"].append(1)
        elif not word and card.keyword == "HYPERELASTIC":
            values[f"{name} is {option}"].append(1)


def _loads_and_supports(cards: Sequence[_Card], values: dict[str, list[float]]) -> dict[str, float]:
    """Add the magnitudes of each step to ``values``, and return the totals and the places of what acts on nodes."""
    mesh = _mesh_in(cards)
    nodal_loads: dict[str, list[float]] = defaultdict(list)
    acted_on: dict[str, list[str]] = defaultdict(list)
    faces: dict[str, list[list[str]]] = defaultdict(list)
    magnitudes: dict[str, dict[str, float]] = defaultdict(dict)
    sections = [card for card in cards if _SECTION.fullmatch(card.keyword)]
    for index, section in enumerate(sections if 1 < len(sections) <= _MOST_NUMBERED else (), start=1):
        acted_on[f"section {index}"] += chain(*mesh.faces(section.options.get("ELSET", "")))
    step, prefix = 0, ""
    for card in cards:
        if card.keyword == "STEP":
            step += 1
            prefix = f"step {step}"
            if card.options.get("NLGEOM", "NO") != "NO":
                values[f"{prefix} is NLGEOM"].append(1)
        elif _PROCEDURE.fullmatch(card.keyword):
            steady = " STEADY STATE" if "STEADYSTATE" in card.options else ""
            values[f"{prefix} is *{card.keyword}{steady}"].append(1)
        elif _ONLY_NUMBERS.fullmatch(card.keyword):
            _add_card(values, prefix, card)
        elif _JOINT.fullmatch(card.keyword):
            name = f"{prefix} *{card.keyword}".strip()
            values[f"{name} is there"].append(1)
            for word in {*chain(*card.rows()), *card.options.values()} & mesh.surfaces.keys():
                acted_on[name] += chain(*mesh.faces(word))
        elif card.keyword == "BOUNDARY":
            for target, first, *rest in card.rows(least_words=2):
                last, value = [*rest, "", ""][:2]
                for freedom in range(int(first), int(last or first) + 1) if first.isdigit() else [first]:
                    # A support holds from the first step on, whether it is written before that step or in it.
                    name = f"step {max(step, 1)} *BOUNDARY {freedom}"
                    values[f"{name} is fixed"].append(1)
                    values[name] += _numbers([value])
                    acted_on[name] += mesh.named(target)
        elif card.keyword in ("CLOAD", "CFLUX"):
            for target, freedom, value, *_ in card.rows(least_words=3):
                name = f"{prefix} *{card.keyword} {freedom}"
                nodal_loads[name] += _numbers([value]) * len(mesh.named(target))
                acted_on[name] += mesh.named(target)
        elif _ON_THE_MESH.fullmatch(card.keyword):
            keyword = card.keyword.replace("DSLOAD", "DLOAD")
            for target, *words in card.rows():
                # The digit of a label such as P3 is a face, which depends on the numbering.
                label = re.sub(r"\d", "", words[0]) if words and words[0][:1].isalpha() else ""
                name = " ".join(filter(None, (prefix, f"*{keyword}", card.options.get("TYPE"), label)))
                loaded = mesh.faces(target, words[0]) if label else [mesh.named(target)]
                members = list(chain(*loaded))
                acted_on[name] += members
                faces[name] += loaded if label in _ON_FACES else []
                for place, number in enumerate(_numbers(words), start=1):
                    values[f"{name} [{place}]"].append(number)
                    magnitudes[f"{name} [{place}]"] |= dict.fromkeys(members, number)
    for name, by_node in magnitudes.items():
        least, most = min(by_node.values(), default=0), max(by_node.values(), default=0)
        acted_on[f"{name} at its greatest"] = [node for node in by_node if most - by_node[node] < (most - least) / 100]
    directions = {key: push for name in faces for key, push in _directions(name, faces[name], mesh).items()}
    return _totals(nodal_loads, acted_on, mesh) | _places(acted_on, mesh) | directions


def _mesh_in(cards: Sequence[_Card]) -> _Mesh:
    mesh = _Mesh()
    for card in cards:
        if card.keyword == "NODE":
            positions = {row[0].lstrip("0"): [*_numbers(row[1:]), 0, 0, 0][:3] for row in card.rows()}
            mesh.positions |= positions
            mesh.sets["NSET", card.options.get("NSET", "")] += positions
        elif card.keyword == "ELEMENT":
            rows = [[word.lstrip("0") for word in row] for row in card.rows()]
            if kind := _ELEMENT_TYPE.match(card.options.get("TYPE", "")):  # whose nodes may go on in the next line
                rows = list(map(list, zip(*[chain(*rows)] * (1 + int(kind[2])), strict=False)))
            mesh.elements |= {row[0]: (kind[1] if kind else "", row[1:]) for row in rows}
            mesh.sets["ELSET", card.options.get("ELSET", "")] += [row[0] for row in rows]
        elif card.keyword == "SURFACE":
            mesh.surfaces[card.options.get("NAME", "")] = card.rows()
        elif card.keyword in ("NSET", "ELSET"):
            members = mesh.sets[card.keyword, card.options.get(card.keyword, "")]
            for row in card.rows():
                if "GENERATE" in card.options:
                    first, last, stride = map(int, [*row, "1"][:3])
                    members += map(str, range(first, last + 1, stride))
                else:
                    members += [member for word in row if word for member in mesh.named(word, card.keyword)]
    return mesh


def _totals(nodal_loads: dict[str, list[float]], acted_on: dict[str, list[str]], mesh: _Mesh) -> dict[str, float]:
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
        else:
            totals[f"{name} as a couple"] = magnitude / 2
    return totals


def _places(acted_on: dict[str, list[str]], mesh: _Mesh) -> dict[str, float]:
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


def _directions(name: str, faces: list[list[str]], mesh: _Mesh) -> dict[str, float]:
    """Return which way a pressure on the ``faces`` would push, which tells the two sides of a thin wall apart."""
    if not faces or any(len(face) != 4 for face in faces) or not mesh.positions.keys() >= set(chain(*faces)):
        return {}
    everywhere = np.array(list(mesh.positions.values()))
    middle, size = (everywhere.min(axis=0) + everywhere.max(axis=0)) / 2, np.ptp(everywhere, axis=0).max()
    a, b, c, d = np.array([[mesh.positions[node] for node in face] for face in faces]).swapaxes(0, 1) - middle
    is_edge = (a == d).all(axis=1, keepdims=True)
    vectors = np.where(is_edge, np.cross([0, 0, 1], b - a), np.cross(c - a, d - b) / 2)
    area, heights = np.linalg.norm(vectors, axis=1).sum(), (vectors * (a + b + c + d) / 4).sum(axis=1)
    # Faces in a plane through the middle look neither inwards nor outwards, however they are rounded.
    outwards = heights.sum() / (np.abs(heights).sum() + 0.02 * area * size) / 2
    pushes = {f"along {axis}": total / area for axis, total in zip("xyz", vectors.sum(axis=0), strict=True)}
    return {f"{name} pushes {way} {PLACE}": float(push) for way, push in (pushes | {"outwards": outwards}).items()}


def _summarised(name: str, numbers: Sequence[float]) -> dict[str, float]:
    """Describe ``numbers`` in a way that does not depend on their order, or on how often each is repeated."""
    distinct = sorted(set(numbers) - {0})
    if not distinct:
        return {}
    summary = {name: float(max(distinct, key=abs))}
    if distinct[1:]:
        summary[f"{name}, its spread"] = distinct[-1] - distinct[0]
        summary[f"{name}, its mean"] = sum(distinct) / len(distinct)
    return summary


def _numbers(words: Sequence[str]) -> list[float]:
    """Return the ``words`` that are numbers, in which Fortran may write D for E."""
    pattern = r"[-+]?(\d+\.?\d*|\.\d+)([ED][-+]?\d+)?"
    return [float(word.replace("D", "E")) for word in words if re.fullmatch(pattern, word)]
