"""Reading the settings in a CalculiX deck: its materials, sections, supports and loads.

The settings depend neither on how the mesh is numbered nor on what its sets and materials are called.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from eddyform.sources.constant_names import ENTRY, KIND, LOG, SPREAD, TIME_STEP
from eddyform.sources.deck_settings import DECK, MID_SURFACE, NONLINEAR, is_linear, of_one_step
from eddyform.sources.formats.meshes.deck_cards import (
    ELEMENT_TYPE,
    PROCEDURE,
    Card,
    Deck,
    DeckMesh,
    numbers_in,
    with_steps,
)
from eddyform.sources.formats.meshes.deck_loads import JOINT, ON_THE_MESH, TEMPERATURE, Loads
from eddyform.sources.formats.meshes.deck_options import further_settings, options_of
from eddyform.sources.formats.meshes.deck_places import filling_of, gap_between, places_of
from eddyform.sources.formats.meshes.deck_steps import as_applied, in_force, output_dimension, renewals
from eddyform.sources.reading import reading

_MOST_NUMBERED = 12  # beyond this there may be a section for each element, or a table for each node

# CalculiX ignores the blanks in a keyword, so these are spelled without them.
_OF_A_MATERIAL = re.compile(
    r"(HYPER)?ELASTIC|HYPERFOAM|PLASTIC|DEFORMATIONPLASTICITY|CYCLICHARDENING|CREEP|DENSITY|EXPANSION|CONDUCTIVITY"
    r"|SPECIFIC\w+|USERMATERIAL|MOHRCOULOMB\w*|ELECTRICALCONDUCTIVITY|MAGNETICPERMEABILITY|FLUIDCONSTANTS"
)
_SECTION = re.compile(r"(SOLID|SHELL|MEMBRANE|BEAM)SECTION")
_IN_TIME = re.compile(r"VISCO|DYNAMIC|MODALDYNAMIC|HEATTRANSFER|(UN)?COUPLEDTEMPERATURE-DISPLACEMENT")
_ONLY_NUMBERS = re.compile(
    r"AMPLITUDE|FRICTION|SURFACEBEHAVIOR|GAPCONDUCTANCE|SPRING|DASHPOT|MASS|DAMPING|MODALDAMPING|PHYSICALCONSTANTS"
    r"|ORIENTATION|TRANSFORM|GAP|GAPHEATGENERATION|CONTACTDAMPING|KINEMATIC|DISTRIBUTING|BEAMGENERALSECTION"
)
_SHELL_OR_BEAM = re.compile(r"[SB]\d")
_READ_WHOLE = (_OF_A_MATERIAL, _SECTION, _ONLY_NUMBERS)
_READ_BY_LINES = (PROCEDURE, JOINT, ON_THE_MESH, re.compile(r"STEP|BOUNDARY|CLOAD|CFLUX"))


def deck_settings(deck: Deck, step: int | None = None) -> dict[str, float]:
    """Return the deck's part of ``Source.constants``, for the whole job or for the case that is one ``step`` of it."""
    with reading(deck.file, "a readable CalculiX deck"):
        others = (card for card in deck.cards if not _is_among(_READ_WHOLE, card.keyword))
        further = further_settings(others, partial(_is_among, _READ_BY_LINES))
        renewed = {f"step {later} *{keyword} has OP=NEW": 1.0 for later, keyword in renewals(deck.cards) if later > 1}
        applied = as_applied(deck)
        # Loads that overlap are summed face by face, which loses their sets.
        by_set = {} if applied == list(deck.cards) or deck.mesh.repeats_an_element else _spread_loads_by_set(deck)
        whole = _settings(applied, deck.mesh, further | renewed | by_set)
        if step is None:
            return whole
        steps = range(1, step + 1) if NONLINEAR in whole else [step]  # A nonlinear result depends on its history.
        return of_one_step({number: _settings(in_force(deck, number), deck.mesh, further) for number in steps}, whole)


def _spread_loads_by_set(deck: Deck) -> dict[str, float]:
    cards = [card for card in deck.cards if card.keyword in ("STEP", "DLOAD", "DSLOAD", "DFLUX")]
    return Loads(cards, deck.mesh).by_set()


def _is_among(patterns: Sequence[re.Pattern[str]], keyword: str) -> bool:
    return any(pattern.fullmatch(keyword) for pattern in patterns)


def _settings(cards: Sequence[Card], mesh: DeckMesh, further: Mapping[str, float]) -> dict[str, float]:
    values = _materials_and_sections(cards)
    _steps_and_laws(cards, values)
    loads = Loads(cards, mesh)
    settings = {**_places_of_sections(cards, mesh), **loads.places(), **loads.by_set(), **_gaps(cards, mesh), **further}
    for name, numbers in (values | loads.values).items():
        settings |= _summarised(name, numbers)
    constants = {DECK + name: value for name, value in settings.items()}
    types = [card.options.get("TYPE", "") for card in cards if card.keyword == "ELEMENT"]
    families = {kind[1] for kind in map(ELEMENT_TYPE.match, types) if kind}
    constants |= {f"an element{KIND}{family}": 1.0 for family in sorted(families)}
    if formulation := _commonest_formulation(cards):
        constants[f"the commonest element{KIND}{formulation}"] = 1.0
    if increments := [increment for card in cards if (increment := _longest_increment(card))]:
        constants[f"{TIME_STEP} {LOG}"] = math.log(max(increments))
    if "CAX" in families:  # A .frd file has axisymmetric elements as plane ones, and only the deck tells.
        constants["axisymmetric"] = 1.0
    if output_dimension(cards) == "2D" and any(map(_SHELL_OR_BEAM.match, types)):
        constants[MID_SURFACE] = 1.0
    has_nonlinear_springs = "GAPUNI" in types or any("NONLINEAR" in card.options for card in cards)
    if has_nonlinear_springs or is_linear(constants) is False:  # which a study shares, even if its yield stress varies
        constants[NONLINEAR] = 1.0
    return constants


def _gaps(cards: Sequence[Card], mesh: DeckMesh) -> dict[str, float]:
    """Return the gap and the overlap of each pair in contact, unless the solver moves its nodes first."""
    contacts = [card for card in cards if card.keyword == "CONTACTPAIR" and "ADJUST" not in card.options]
    pairs = [row[:2] for card in contacts for row in card.rows(least_words=2) if mesh.surfaces.keys() >= {*row[:2]}]
    gaps: dict[str, float] = {}
    for number, (dependent, independent) in enumerate(pairs[:_MOST_NUMBERED], start=1):
        gaps |= gap_between(f"contact pair {number}", mesh.nodes_of(dependent), mesh.faces(independent), mesh)
    return gaps


def _longest_increment(card: Card) -> float | None:
    """Return it for a procedure in time, unless the solver chooses its increments by an error that it may make."""
    is_in_time = _IN_TIME.fullmatch(card.keyword) and "STEADYSTATE" not in card.options
    if not is_in_time or card.options.keys() & {"DELTMX", "CETOL", "EXPLICIT"}:
        return None
    words = [*next(iter(card.rows()), ()), "", "", "", ""]
    first, period, _, longest = (next(iter(numbers_in([word])), 0.0) for word in words[:4])
    is_fixed = "DIRECT" in card.options or card.keyword == "MODALDYNAMIC"
    increment = first if is_fixed else longest
    return min(increment, period or increment) if increment > 0 else None


def _commonest_formulation(cards: Sequence[Card]) -> str | None:
    """Return the type of most elements. Linear ones lock or hourglass; quadratic ones differ in integration."""
    counts = Counter[str]()
    for card in cards:
        if card.keyword == "ELEMENT" and (kind := ELEMENT_TYPE.match(name := card.options.get("TYPE", ""))):
            nodes = int(kind[2])
            quadratic = "quadratic with reduced integration" if name.endswith("R") else "quadratic"
            counts[quadratic if nodes > (8 if kind[1] == "C3D" else 4) else name] += card.text.count(",") // nodes
    return counts.most_common(1)[0][0] if counts else None


def _materials_and_sections(cards: Sequence[Card]) -> dict[str, list[float]]:
    """Return the values of each section and of its material. A material that no section uses has no effect."""
    materials: dict[str, list[Card]] = defaultdict(list)
    material = ""
    for card in cards:
        if card.keyword == "MATERIAL":
            material = card.options.get("NAME", "")
        elif _OF_A_MATERIAL.fullmatch(card.keyword):
            materials[material].append(card)

    values: dict[str, list[float]] = defaultdict(list)
    orientations = {card.options.get("NAME"): card for card in cards if card.keyword == "ORIENTATION"}
    sections = [card for card in cards if _SECTION.fullmatch(card.keyword)]
    for number, section in enumerate(sections, start=1):
        prefix = f"section {number}" if len(sections) <= _MOST_NUMBERED else "sections"
        layers = section.rows() if "COMPOSITE" in section.options else []
        _add_card(values, prefix, section)
        for name in [section.options.get("MATERIAL", ""), *(layer[2] for layer in layers if layer[2:])]:
            for card in materials.get(name, ()):
                _add_card(values, prefix, card)
        for name in [section.options.get("ORIENTATION", ""), *(layer[3] for layer in layers if layer[3:])]:
            # The numbers of all orientations are listed together, which does not say which section has which.
            if len(orientations) > 1 and name in orientations:
                _add_card(values, f"the axes of {prefix}", orientations[name])
    return values


def _add_card(values: dict[str, list[float]], prefix: str, card: Card) -> None:
    name = f"{prefix} *{card.keyword}".strip()
    rows = card.rows()
    if card.keyword == "BEAMSECTION":
        rows = rows[:1]  # the second line is a direction, which turns with the shape
    numbers = numbers_in([word for row in rows for word in row])
    for place, number in enumerate(numbers, start=1):
        values[f"{name} [{place}]" if place <= _MOST_NUMBERED else f"{name} [further]"].append(number)
    for option, number in options_of(card):
        values[f"{name} {option}"].append(number)


def _steps_and_laws(cards: Sequence[Card], values: dict[str, list[float]]) -> None:
    """Add the procedure of each step to ``values``, and the cards that are only numbers."""
    last_step, amplitude = sum(card.keyword == "STEP" for card in cards), "STEP"
    for step, card in with_steps(cards):
        prefix = f"step {step}" if step else ""
        if card.keyword == "STEP":
            amplitude = card.options.get("AMPLITUDE", "STEP")
            if card.options.get("NLGEOM", "NO") != "NO":
                values[f"{prefix} is NLGEOM"].append(1)
        elif PROCEDURE.fullmatch(card.keyword):
            steady = " STEADY STATE" if "STEADYSTATE" in card.options else ""
            values[f"{prefix} is *{card.keyword}{steady}"].append(1)
            if _IN_TIME.fullmatch(card.keyword) and not steady:  # At the end of a static step, a ramp is over.
                values[f"the loading of {prefix}{KIND}{amplitude}"].append(1)
                # Any other step may be cut short without a change of its frames. Of creep, only the end is read.
                if amplitude == "RAMP" or step < last_step or card.keyword == "VISCO":
                    periods = numbers_in([row[1] for row in card.rows()[:1] if row[1:]])
                    values[f"the loading of {prefix}{ENTRY}duration"] += periods or [1.0]
        elif _ONLY_NUMBERS.fullmatch(card.keyword):
            _add_card(values, prefix, card)


def _places_of_sections(cards: Sequence[Card], mesh: DeckMesh) -> dict[str, float]:
    sections = [card for card in cards if _SECTION.fullmatch(card.keyword)]
    places: dict[str, float] = {}
    for number, section in enumerate(sections if 1 < len(sections) <= _MOST_NUMBERED else (), start=1):
        name, elements = f"section {number}", section.options.get("ELSET", "")
        places |= places_of({name: list(chain(*mesh.faces(elements)))}, mesh)
        places |= filling_of(name, mesh.named(elements, "ELSET"), mesh)
    return places


def _summarised(name: str, numbers: Sequence[float]) -> dict[str, float]:
    """Describe ``numbers`` in a way that does not depend on their order, or on how often each is repeated."""
    distinct = sorted(set(numbers) if TEMPERATURE.search(name) else set(numbers) - {0})
    if not any(distinct):
        return {}
    summary = {name: float(max(distinct, key=abs))}
    if distinct[1:]:
        summary[name + SPREAD] = distinct[-1] - distinct[0]
        summary[f"{name}, its mean"] = sum(distinct) / len(distinct)
    return summary
