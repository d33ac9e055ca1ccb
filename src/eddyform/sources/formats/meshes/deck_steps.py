"""The steps of a CalculiX deck: which are static, and what is in force in each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from eddyform.sources.formats.meshes.deck_cards import PROCEDURE, Card, Deck, DeckMesh, numbers_in, with_steps

OUTPUT_CARDS = ("NODEFILE", "ELFILE", "NODEOUTPUT", "ELEMENTOUTPUT")
_ADDING_UP = ("CLOAD", "CFLUX", "DLOAD", "DFLUX")  # within one step. A later step replaces the sum
_LOADS = (*_ADDING_UP, "FILM", "RADIATE", "TEMPERATURE", "BOUNDARY")
_REMOVED_BY_A_PERTURBATION = ("CLOAD", "DLOAD", "DFLUX", "FILM", "RADIATE")
_ON_THE_BODY = ("GRAV", "CENTRIF")

# The first words of a row say what it acts on and how. They map to the step that set it, and to its numbers.
_Rows = dict[tuple[str, ...], tuple[int, list[float]]]


def output_dimension(cards: Iterable[Card]) -> str | None:
    """Return ``2D`` or ``3D`` if a card says whether flat elements are written as they are, or expanded to solids."""
    stated = [card.options["OUTPUT"] for card in cards if card.keyword in OUTPUT_CARDS and "OUTPUT" in card.options]
    return stated[-1] if stated else None


def static_steps(deck: Deck) -> list[int]:
    """Return the numbers of the steps that the solver would write results for, unless one of them is in time."""
    steps, step, is_static = [], 0, False
    writes = not deck.named(*OUTPUT_CARDS)  # a deck that is only predicted need not ask for results
    for card in deck.cards:
        step += card.keyword == "STEP"
        writes |= card.keyword in OUTPUT_CARDS
        if PROCEDURE.fullmatch(card.keyword):
            is_steady = "STEADYSTATE" in card.options
            is_static = card.keyword in ("STATIC", "VISCO") or is_steady
            if not is_static and card.keyword not in ("FREQUENCY", "BUCKLE"):
                return []
        elif card.keyword == "ENDSTEP" and is_static and writes:
            steps.append(step)
    return steps


def in_force(deck: Deck, wanted: int) -> list[Card]:
    """Return the cards of a deck with one step, which has all that acts in the ``wanted`` step."""
    cards, opening, procedure = [], Card("STEP", {}, ""), []
    loads: dict[str, _Rows] = defaultdict(dict)
    step, written = 0, set[str]()
    for card in deck.cards:
        keyword = card.keyword.replace("DSLOAD", "DLOAD")
        if keyword == "STEP":
            step, written = step + 1, set()
            if step > wanted:
                break
            opening.options |= card.options  # NLGEOM holds until it is switched off
            cards += [opening] if step == 1 else []
        elif PROCEDURE.fullmatch(keyword):
            procedure = [card]
        elif keyword in _LOADS:
            if card.options.get("OP") == "NEW" and keyword not in written:  # the solver heeds only a step's first
                loads[keyword].clear()
            written.add(keyword)
            for key, numbers in _rows_of(keyword, card, deck.mesh):
                since, earlier = loads[keyword].get(key, (None, []))
                if since == step and keyword in _ADDING_UP and numbers and earlier:
                    numbers = [numbers[0] + earlier[0], *numbers[1:]]
                loads[keyword][key] = step, numbers
        else:
            cards.append(card)
        if keyword == "BUCKLE" or (keyword == "STEP" and "PERTURBATION" in card.options):
            kept = () if keyword == "BUCKLE" else _ON_THE_BODY
            for removed in _REMOVED_BY_A_PERTURBATION:
                loads[removed] = {key: row for key, row in loads[removed].items() if key[1] in kept}
    for keyword, rows in loads.items():
        acting = [
            (key, numbers) for key, (_, numbers) in rows.items() if keyword not in _ADDING_UP or numbers[:1] != [0]
        ]
        procedure.append(_card_of(keyword, acting))
    return [*cards, *procedure]


def as_applied(deck: Deck) -> list[Card]:
    """Return the deck's cards without the supports that its first step removes.

    Where a step loads a face or an element more than once, one card has the sums.
    """
    cards: list[Card] = []
    for card in _without_removed_supports(deck.cards):
        cards.append(card)
        for keyword in ("DLOAD", "DFLUX") if card.keyword == "ENDSTEP" else ():
            start = max((place for place, other in enumerate(cards) if other.keyword == "STEP"), default=0)
            alike = [other for other in cards[start:] if other.keyword.replace("DSLOAD", "DLOAD") == keyword]
            rows = [row for other in alike for row in _rows_of(keyword, other, deck.mesh) if row[1]]
            sums: dict[tuple[str, ...], list[float]] = {}
            for key, (size, *rest) in rows:
                sums[key] = [size + sums.get(key, [0.0])[0], *rest]
            if len(sums) < len(rows) or (rows and deck.mesh.repeats_an_element):
                kept = [other for other in cards[start:-1] if all(other is not repeat for repeat in alike)]
                cards[start:] = [*kept, _card_of(keyword, sums.items()), card]
    return cards


def _without_removed_supports(cards: Sequence[Card]) -> Sequence[Card]:
    if (1, "BOUNDARY") not in renewals(cards):
        return cards
    start = [card.keyword for card in cards].index("STEP")
    return [*(card for card in cards[:start] if card.keyword != "BOUNDARY"), *cards[start:]]


def renewals(cards: Iterable[Card]) -> Iterator[tuple[int, str]]:
    """Yield each step with the keyword of the loads or supports that it removes by ``OP=NEW``."""
    written: set[tuple[int, str]] = set()
    for step, card in with_steps(cards):
        keyword = card.keyword.replace("DSLOAD", "DLOAD")
        if card.options.get("OP") == "NEW" and (step, keyword) not in written:
            yield step, keyword
        written.add((step, keyword))


def _card_of(keyword: str, rows: Iterable[tuple[tuple[str, ...], list[float]]]) -> Card:
    return Card(
        keyword, {}, "\n".join(",".join([*filter(None, key[:3]), *map(repr, numbers)]) for key, numbers in rows)
    )


def _rows_of(keyword: str, card: Card, mesh: DeckMesh) -> Iterator[tuple[tuple[str, ...], list[float]]]:
    """Yield a row for each node or face that a card acts on, since a later step may name it through another set."""
    for target, first, *rest in card.rows(least_words=2):
        if keyword == "TEMPERATURE":
            yield from (((node,), numbers_in([first, *rest])) for node in mesh.named(target))
        elif keyword == "BOUNDARY":
            last, value = [*rest, "", ""][:2]
            for freedom in map(str, range(int(first), int(last or first) + 1)) if first.isdigit() else [first]:
                yield from (((node, freedom, freedom), numbers_in([value])) for node in mesh.named(target))
        elif keyword in ("CLOAD", "CFLUX"):
            yield from (((node, first), _times(count, rest)) for node, count in mesh.counted(target).items())
        elif first in _ON_THE_BODY:  # these replace only a load with the same set and direction
            yield (target, first, "", *map(repr, numbers_in(rest[1:]))), numbers_in(rest)
        else:
            is_surface = target in mesh.surfaces and not any(map(str.isdigit, first))
            for name, side in mesh.sides(target) if is_surface else [(target, "")]:
                label = first[0] + side[1:] + first[1:]
                for element, count in mesh.counted(name, "ELSET").items():
                    yield (element, label), _times(count if keyword in _ADDING_UP else 1, rest)


def _times(count: int, words: Sequence[str]) -> list[float]:
    numbers = numbers_in(words)
    return [count * size for size in numbers[:1]] + numbers[1:]
