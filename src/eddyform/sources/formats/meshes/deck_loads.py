"""The loads, supports and joints of a CalculiX deck: how large they are, and what they act on."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain

from eddyform.sources.constant_names import ON_A_SET
from eddyform.sources.formats.meshes.deck_cards import Card, DeckMesh, numbers_in, with_steps
from eddyform.sources.formats.meshes.deck_places import (
    coverage_of,
    directions_of,
    places_of,
    supports_of,
    totals_of,
    volume_of,
)

JOINT = re.compile(r"TIE|CONTACTPAIR|EQUATION|MPC|RIGIDBODY|(DISTRIBUTING)?COUPLING|PRE-TENSIONSECTION")
# Each line of these cards begins with a node, an element or a set.
ON_THE_MESH = re.compile(r"DLOAD|DSLOAD|DFLUX|FILM|RADIATE|TEMPERATURE|INITIALCONDITIONS|NODALTHICKNESS")
# A load of 0 is no load, but 0 is a temperature like any other.
TEMPERATURE = re.compile(r"\*((FILM|RADIATE)\b.*|(INITIALCONDITIONS )?TEMPERATURE) \[1\]$|\*BOUNDARY (0|11)$")
_MOST_SETS, _MOST_RATIOS = 24, 4
_IN_BODIES = ("BF", "GRAV", "CENTRIF")
_ON_FACES = ("P", "S", "F", "R", "RCR")


class Loads:
    """What acts on the ``mesh``. ``values`` has the numbers of each setting, by its name."""

    def __init__(self, cards: Sequence[Card], mesh: DeckMesh) -> None:
        self._mesh = mesh
        self._turning = {card.options.get("ROTNODE", "").lstrip("0") for card in cards if card.keyword == "RIGIDBODY"}
        self.values: dict[str, list[float]] = defaultdict(list)
        self._acted_on: dict[str, list[str]] = defaultdict(list)
        self._nodal_loads: dict[str, list[float]] = defaultdict(list)
        self._faces: dict[str, list[list[str]]] = defaultdict(list)
        self._covered: dict[str, list[list[str]]] = defaultdict(list)  # the faces whose load is not 0
        self._patches: dict[str, dict[tuple[float, ...], list[list[str]]]] = defaultdict(dict)  # faces by their load
        self._bodies: dict[str, set[str]] = defaultdict(set)
        self._magnitudes: dict[str, dict[str, float]] = defaultdict(dict)  # by node
        self._prescribed: dict[str, dict[str, float]] = defaultdict(dict)
        self._lines: dict[str, dict[str, tuple[float, list[str]]]] = defaultdict(dict)  # by target: a value, its nodes
        for step, card in with_steps(cards):
            prefix = f"step {step}" if step else ""
            if JOINT.fullmatch(card.keyword):
                self._add_joint(f"{prefix} *{card.keyword}".strip(), card)
            elif card.keyword == "BOUNDARY":
                # A support holds from the first step on, whether it is written before that step or in it.
                self._add_supports(f"step {max(step, 1)} *BOUNDARY", card)
            elif card.keyword in ("CLOAD", "CFLUX"):
                self._add_nodal_loads(f"{prefix} *{card.keyword}", card)
            elif ON_THE_MESH.fullmatch(card.keyword):
                self._add_spread_loads(f"{prefix} *{card.keyword.replace('DSLOAD', 'DLOAD')}".strip(), card)

    def places(self) -> dict[str, float]:
        """Return where all of it acts, and the totals of what acts on nodes."""
        mesh, acted_on, magnitudes = self._mesh, dict(self._acted_on), dict(self._magnitudes)
        bodies = dict(self._bodies)
        for name, by_node in self._prescribed.items():
            if TEMPERATURE.search(name):
                magnitudes[name] = by_node
            else:
                magnitudes[name] = {node: value for node, value in by_node.items() if value}
                acted_on[f"{name} where it moves"] = list(magnitudes[name])
        for name, by_node in magnitudes.items():
            least, most = min(by_node.values(), default=0), max(by_node.values(), default=0)
            for end, extreme in (("greatest", most), ("least", least)):
                nodes = [node for node in by_node if abs(extreme - by_node[node]) < (most - least) / 100]
                acted_on[f"{name} at its {end}"] = nodes
            if "*TEMPERATURE" in name and len(set(by_node.values())) == 2:  # as for parts that are heated, and the rest
                hot = {*acted_on[f"{name} at its greatest"]}
                bodies[name] = {element for element, (_, nodes) in mesh.elements.items() if hot.issuperset(nodes)}
        places = totals_of(self._nodal_loads, acted_on, mesh) | places_of(acted_on, mesh)
        places |= supports_of(self._acted_on, mesh)
        for name, faces in self._faces.items():
            places |= directions_of(name, faces, mesh) | coverage_of(name, self._covered[name], mesh)
        for name, patches in self._patches.items():
            if len(patches) == 2:  # as for a wheel on a loaded deck
                places |= coverage_of(f"{name} [1] on its smaller patch", min(patches.values(), key=len), mesh)
        for name, elements in bodies.items():
            places |= volume_of(name, elements, mesh)
        return places

    def by_set(self) -> dict[str, float]:
        """Return the value and the place of each line, for the loads that act on a few named sets."""
        settings: dict[str, float] = {}
        for name, lines in self._lines.items():
            if 1 < len(lines) <= _MOST_SETS and not any(target[0].isdigit() for target in lines):
                for target, (value, nodes) in lines.items():
                    settings[name + ON_A_SET + target] = value
                    if "," not in target:  # On nodes, a later line replaces an earlier one.
                        in_force = self._prescribed.get(name) or self._magnitudes[name]
                        nodes = [node for node in nodes if in_force[node] == value]
                    if name.endswith("[1]") or "*BOUNDARY" in name:
                        settings |= places_of({name + ON_A_SET + target: nodes}, self._mesh)
        return settings

    def _add_joint(self, name: str, card: Card) -> None:
        mesh = self._mesh
        self.values[f"{name} is there"].append(1)
        for word in {*chain(*card.rows()), *card.options.values()} & mesh.surfaces.keys():
            self._acted_on[name] += mesh.nodes_of(word)
        if card.keyword == "EQUATION":  # After a line with their number, each term is a node, a freedom and a factor.
            words = list(chain(*card.rows(least_words=3)))
            for target, freedom in zip(words[::3], words[1::3], strict=False):
                self.values[f"{name} {freedom} is there"].append(1)
                self._acted_on[f"{name} {freedom}"] += mesh.named(target)
            self.values[f"{name}, the ratio of two factors"] += _ratios_in_equations(card)
        if card.keyword == "RIGIDBODY" and "NSET" in card.options:
            self._acted_on[name] += mesh.named(card.options["NSET"])
        if card.keyword == "RIGIDBODY" and "ELSET" in card.options:
            self._acted_on[name] += chain(*mesh.faces(card.options["ELSET"]))

    def _add_supports(self, subject: str, card: Card) -> None:
        for target, first, *rest in card.rows(least_words=2):
            last, value = [*rest, "", ""][:2]
            nodes, numbers = self._mesh.named(target), numbers_in([value])
            for freedom in range(int(first), int(last or first) + 1) if first.isdigit() else [first]:
                name = f"{subject} {self._freedom(str(freedom), nodes)}"
                self.values[f"{name} is fixed"].append(1)
                self.values[name] += numbers
                self._acted_on[name] += nodes
                if value:
                    self._lines[name][target] = sum(numbers), nodes
                self._prescribed[name] |= dict.fromkeys(nodes, sum(numbers))

    def _add_nodal_loads(self, subject: str, card: Card) -> None:
        for target, freedom, value, *_ in card.rows(least_words=3):
            counts = self._mesh.counted(target)
            name = f"{subject} {self._freedom(freedom, counts)}"
            self._nodal_loads[name] += [size * count for size in numbers_in([value]) for count in counts.values()]
            self._acted_on[name] += counts.keys()

    def _add_spread_loads(self, subject: str, card: Card) -> None:
        for target, *words in card.rows():
            # The digit of a label such as P3 is a face, which depends on the numbering.
            label = re.sub(r"\d", "", words[0]) if words and words[0][:1].isalpha() else ""
            name = " ".join(filter(None, (subject, card.options.get("TYPE"), label)))
            loaded = self._mesh.faces(target, words[0]) if label else [self._mesh.named(target)]
            members = list(chain(*loaded))
            self._acted_on[name] += members
            self._faces[name] += loaded if label in _ON_FACES else []
            self._covered[name] += loaded if label in _ON_FACES and numbers_in(words)[-1:] != [0] else []
            if label in _ON_FACES:
                self._patches[name].setdefault(tuple(numbers_in(words)), []).extend(loaded)
            if label in _IN_BODIES and any(numbers_in(words)[:1]):
                self._bodies[name].update(self._mesh.named(target, "ELSET"))
            for place, number in enumerate(numbers_in(words), start=1):
                self.values[f"{name} [{place}]"].append(number)
                lines, line = self._lines[f"{name} [{place}]"], f"{target},{words[0]}" if label else target
                adds_up = place == 1 and line in lines and card.keyword in ("DLOAD", "DSLOAD", "DFLUX")
                lines[line] = number + (lines[line][0] if adds_up else 0), members
                self._magnitudes[f"{name} [{place}]"] |= dict.fromkeys(members, number)

    def _freedom(self, written: str, nodes: Collection[str]) -> str:
        """The first three freedoms of a rigid body's ``ROT NODE`` are its rotations."""
        is_rotation = written in ("1", "2", "3") and nodes and all(node in self._turning for node in nodes)
        return str(int(written) + 3) if is_rotation else written


def _ratios_in_equations(card: Card) -> list[float]:
    """Return the ratios in the equations of two terms, as for a lever or an inclined roller.

    Where they are many, as around a bore, they follow the mesh, and so do the factors of longer equations.
    """
    words, ratios = list(chain(*card.rows())), set()
    start = 0
    while start < len(words) and words[start].isdigit():
        end = start + 1 + 3 * int(words[start])
        factors = numbers_in(words[start + 3 : end : 3])
        if len(factors) == 2 and factors[0]:
            ratios.add(float(f"{factors[1] / factors[0]:.4g}"))
        start = end
    return sorted(ratios) if len(ratios) <= _MOST_RATIOS else []
