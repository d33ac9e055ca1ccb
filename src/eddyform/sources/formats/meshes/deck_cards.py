"""The text of a CalculiX deck, as cards and as numbered nodes, elements and sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from eddyform.files.text import decode_text
from eddyform.sources.reading import reading

_KEYWORD_LINE = re.compile(r"^[ \t]*\*(?!\*)(.*)", re.MULTILINE)
_INCLUDE = re.compile(r"^[ \t]*\*[ \t]*INCLUDE[ \t]*,[ \t]*INPUT[ \t]*=(.*)", re.IGNORECASE | re.MULTILINE)
_MOST_INCLUSIONS = 12  # of one file, which may include itself
PROCEDURE = re.compile(
    r"STATIC|VISCO|DYNAMIC|MODALDYNAMIC|STEADYSTATEDYNAMICS|FREQUENCY|BUCKLE|HEATTRANSFER"
    r"|(UN)?COUPLEDTEMPERATURE-DISPLACEMENT"
)
ELEMENT_TYPE = re.compile(r"D?(C3D|CPS|CPE|CAX|C2D|M3D|S)(\d+)")
# By an element's number of nodes, the four corners of each face, wound so that the normal points inwards.
FACES = {
    **dict.fromkeys((4, 10), ("0122", "0311", "1322", "2300")),
    **dict.fromkeys((6, 15), ("0122", "3544", "0341", "1452", "2530")),
    **dict.fromkeys((8, 20), ("0123", "4765", "0451", "1562", "2673", "3740")),
}


@dataclass
class Card:
    keyword: str
    options: dict[str, str]
    text: str

    def rows(self, least_words: int = 1) -> list[list[str]]:
        lines = re.sub(r"[ \t]", "", self.text.upper()).split()
        rows = [line.rstrip(",").split(",") for line in lines if not line.startswith("**")]
        return [row for row in rows if len(row) >= least_words]


def with_steps(cards: Iterable[Card]) -> Iterator[tuple[int, Card]]:
    """Yield each card with the number of its step, which is 0 before the first."""
    step = 0
    for card in cards:
        step += card.keyword == "STEP"
        yield step, card


@dataclass
class DeckMesh:
    """The nodes and the elements by their numbers. ``sets`` has the sets of both, by ``NSET`` or ``ELSET`` and name."""

    positions: dict[str, list[float]] = field(default_factory=dict)
    elements: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    sets: dict[tuple[str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    surfaces: dict[str, list[list[str]]] = field(default_factory=dict)

    def named(self, name: str, kind: str = "NSET") -> list[str]:
        """Return the members of a set, or else the one node or element that has this number."""
        return list(self.counted(name, kind))

    def counted(self, name: str, kind: str = "NSET") -> Mapping[str, int]:
        """Return how often a set lists each member. The solver applies a load or a flux that many times."""
        return self.sets.get((kind, name), {name.lstrip("0"): 1})

    @cached_property
    def repeats_an_element(self) -> bool:
        return any(members.total() > len(members) for (kind, _), members in self.sets.items() if kind == "ELSET")

    def sides(self, surface: str) -> list[tuple[str, str]]:
        """Return the element or set, and the label such as S3, of each row of a surface."""
        rows = [row for row in self.surfaces[surface] if row[1:]]
        sides = [(row[0], row[1].replace("SNEG", "S1").replace("SPOS", "S2")) for row in rows]
        return [(target, side) for target, side in sides if not side.isalpha()]

    def nodes_of(self, surface: str) -> list[str]:
        """Return the corners of a surface of faces, or the members of a surface of nodes."""
        of_nodes = [self.named(row[0]) for row in self.surfaces[surface] if not row[1:]]
        return [node for nodes in (*self.faces(surface), *of_nodes) for node in nodes]

    def faces(self, name: str, label: str = "") -> list[list[str]]:
        """Return the nodes of each face that a label such as P3 picks, or else of each whole element."""
        number = int(re.sub(r"\D", "", label) or 0)
        if not number and name in self.surfaces:
            return [face for target, side in self.sides(name) for face in self.faces(target, side)]
        faces = []
        for family, nodes in filter(None, map(self.elements.get, self.named(name, "ELSET"))):
            corners = 3 if len(nodes) % 3 == 0 else 4
            edge = number - 2 * (family == "S" and not label.startswith("ED"))  # a shell's sides come before its edges
            if family == "C3D" and number:
                nodes = [nodes[int(corner)] for face in FACES[len(nodes)][number - 1 : number] for corner in face]
            elif family and family != "C3D":
                order = [edge - 1, edge, edge, edge - 1] if edge > 0 else [0, 1, 2, corners - 1]
                nodes = [nodes[corner % corners] for corner in order]
            faces.append(nodes)
        return faces


class Deck:
    """A deck with its includes. ``files`` are those that exist, and ``missing`` the others."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.files: list[Path] = []
        self.missing: list[Path] = []
        self.cards = list(_cards(self._whole_text(file)))

    @cached_property
    def mesh(self) -> DeckMesh:
        return _mesh_in(self.cards)

    def named(self, *keywords: str) -> list[Card]:
        return [card for card in self.cards if card.keyword in keywords]

    def _whole_text(self, file: Path) -> str:
        """Return the text of ``file`` with its includes, which the solver looks for from the folder of the job."""
        if not file.is_file() or self.files.count(file) > _MOST_INCLUSIONS:
            self.missing.append(file)
            return ""
        self.files.append(file)
        with reading(file, "a readable CalculiX deck"):
            text = decode_text(file.read_bytes())
        return _INCLUDE.sub(lambda line: self._whole_text(self.file.parent / line[1].strip().strip('"')), text)


def jobs_among(files: Sequence[Path]) -> list[Path]:
    """Return the ``files`` that have a step and are not included by another, unlike a mesh or a material."""
    jobs, included = [], set()
    for deck in map(Deck, files):
        included |= set(deck.files[1:])
        jobs += [deck.file] if deck.named("STEP") and (deck.named("NODE") or deck.missing) else []
    return [file for file in jobs if file not in included]


def _cards(text: str) -> Iterator[Card]:
    pieces = _KEYWORD_LINE.split(text)
    for line, body in zip(pieces[1::2], pieces[2::2], strict=True):
        keyword, *options = "".join(line.upper().split()).split(",")
        yield Card(keyword, dict(option.partition("=")[::2] for option in options if option), body)


def _mesh_in(cards: Sequence[Card]) -> DeckMesh:
    mesh = DeckMesh()
    for card in cards:
        if card.keyword == "NODE":
            positions = {row[0].lstrip("0"): [*numbers_in(row[1:]), 0, 0, 0][:3] for row in card.rows()}
            mesh.positions |= positions
            mesh.sets["NSET", card.options.get("NSET", "")].update(positions.keys())
        elif card.keyword == "ELEMENT":
            rows = [[word.lstrip("0") for word in row] for row in card.rows()]
            if kind := ELEMENT_TYPE.match(card.options.get("TYPE", "")):  # whose nodes may go on in the next line
                rows = list(map(list, zip(*[chain(*rows)] * (1 + int(kind[2])), strict=False)))
            mesh.elements |= {row[0]: (kind[1] if kind else "", row[1:]) for row in rows}
            mesh.sets["ELSET", card.options.get("ELSET", "")].update(row[0] for row in rows)
        elif card.keyword == "SURFACE":
            mesh.surfaces[card.options.get("NAME", "")] = card.rows()
        elif card.keyword in ("NSET", "ELSET"):
            members = mesh.sets[card.keyword, card.options.get(card.keyword, "")]
            for row in card.rows():
                if "GENERATE" in card.options:
                    first, last, stride = map(int, [*row, "1"][:3])
                    members.update(map(str, range(first, last + 1, stride)))
                else:
                    for word in filter(None, row):
                        members.update(mesh.counted(word, card.keyword))
    return mesh


def numbers_in(words: Sequence[str]) -> list[float]:
    """Return the ``words`` that are numbers, in which Fortran may write D for E."""
    pattern = r"[-+]?(\d+\.?\d*|\.\d+)([ED][-+]?\d+)?"
    return [float(word.replace("D", "E")) for word in words if re.fullmatch(pattern, word)]
