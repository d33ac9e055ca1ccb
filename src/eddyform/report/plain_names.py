"""Plain words for the names that metric keys keep from UPT, such as `x_hat` and `offline_loss`."""

import re
from functools import cache

from eddyform.config.kinds import REGISTRY

_LOSS_TERMS = {"x_hat": "prediction", "prev_x_hat": "input_reconstruction", "dynamics_hat": "state_reconstruction"}
_CALLBACK_SECTION = re.compile(r"(?P<kind>[\w.]+)\((?P<arguments>.*)\)( #\d+)?(?P<others> and \d+ more)?")
_INTERVAL = re.compile(r"[EUS]\d+(_[EUS]\d+)*")


@cache
def _plain_by_stored() -> dict[str, str]:
    """Return the replacement of each stored name. A part's kind is dropped, since `encoder` alone names the part."""
    names = dict(_LOSS_TERMS)
    for role in REGISTRY.roles.values():
        for name, kind in role.kinds.items():
            if kind.stored_as is None or kind.alias_of is not None:
                continue
            if "." in name:
                names["." + kind.stored_as.rpartition(".")[2]] = ""
            else:
                names[kind.stored_as.removesuffix("_callback")] = name.removesuffix("_callback")
    return names


def with_plain_names(text: str) -> str:
    """Replace each stored name of a loss term or a kind by a plain one."""
    return re.sub(r"\.?\w+", lambda word: _plain_by_stored().get(word[0], word[0]), text)


def section_title(section: str) -> str:
    """Describe a timed section: `offline_loss(test, U3)` is `loss on test`."""
    match = _CALLBACK_SECTION.fullmatch(section)
    if match is None:
        return section
    subjects = [argument for argument in match["arguments"].split(", ") if not _INTERVAL.fullmatch(argument)]
    title = " on ".join([with_plain_names(match["kind"]), *subjects])
    return f"{title},{match['others']} on the same predictions" if match["others"] else title
