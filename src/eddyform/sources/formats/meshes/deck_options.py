"""The options and keywords of a CalculiX deck. Whatever is not known to leave the result alone counts as a setting."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from eddyform.sources.formats.meshes.deck_cards import Card, numbers_in, with_steps

# The mesh, the output and the control of iterations
_WITHOUT_EFFECT = {
    *("HEADING", "NODE", "ELEMENT", "NSET", "ELSET", "SURFACE", "MATERIAL", "SURFACEINTERACTION", "ENDSTEP"),
    *("NODEFILE", "ELFILE", "CONTACTFILE", "NODEOUTPUT", "ELEMENTOUTPUT", "CONTACTOUTPUT", "OUTPUT", "TIMEPOINTS"),
    *("NODEPRINT", "ELPRINT", "CONTACTPRINT", "SECTIONPRINT", "FACEPRINT", "PREPRINT", "CONTROLS", "RESTART"),
}
_NAMES = {"NAME", "CONSTRAINTNAME", "NSET", "ELSET", "MATERIAL", "SURFACE", "INTERACTION", "INPUT", "FILE", "TIE"}
_NUMBERS_IN_THE_MESH = {"NODE", "REFNODE", "ROTNODE", "ELEMENT"}
_OF_THE_SOLVER = {"SOLVER", "INC", "INCF", "DIRECT", "DELTMX", "CETOL", "STORAGE"}
_READ_ELSEWHERE = {"OP", "NLGEOM", "STEADYSTATE"}
_READ_ELSEWHERE_ON = {("STEP", "AMPLITUDE"), ("INITIALCONDITIONS", "TYPE")}
_IGNORED = _NAMES | _NUMBERS_IN_THE_MESH | _OF_THE_SOLVER | _READ_ELSEWHERE
_REFERENCES = ("ORIENTATION", "AMPLITUDE", "ADJUST")  # whose values may be names
_DEFAULTS = ("ISO", "RECTANGULAR")


def options_of(card: Card) -> Iterator[tuple[str, float]]:
    """Yield a name and a number for each option of a card that may change the result."""
    for option, word in card.options.items():
        if option in _IGNORED or word in _DEFAULTS or (card.keyword, option) in _READ_ELSEWHERE_ON:
            continue
        if option.endswith(_REFERENCES):
            yield f"has {option}", 1
        elif numbers := numbers_in([word]):
            yield option, numbers[0]
        else:
            yield f"{option} is {word}" if word else f"is {option}", 1


def further_settings(cards: Iterable[Card], is_read: Callable[[str], bool]) -> dict[str, float]:
    """Return the options of the ``cards``, and each keyword whose lines are not read. The steps of a job add up."""
    found: set[tuple[int, str, float]] = set()
    for step, card in with_steps(cards):
        if card.keyword not in _WITHOUT_EFFECT:
            settings = [*options_of(card), *([] if is_read(card.keyword) else [("is there", 1)])]
            found |= {(step, f"*{card.keyword} {name}", number) for name, number in settings}
    totals: dict[str, float] = defaultdict(float)
    for _, name, number in sorted(found):
        totals[name] += number
    return dict(totals)
