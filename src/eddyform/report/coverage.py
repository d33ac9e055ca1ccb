"""What to say beside the coverage of a model's intervals."""

from collections.abc import Mapping
from typing import Any

from eddyform.core.errors import listed


def coverage_sentences(found: Mapping[str, Any]) -> list[str]:
    level, count = f"{100 * found['level']:g}%", found["cases"]
    if found["were_fitted"]:
        first = (
            f"The {level} intervals were fitted on {count} cases. Here each is held against those of the others, which "
            f"comes out near {level} by design. eddyform evaluate --data checks them on new cases."
        )
    else:
        first = f"This is how often the {level} intervals hold on {count} other cases."
    if weights := found.get("weights"):
        name = " ".join(filter(None, (weights["checkpoint"], weights["average"])))
        first += f" They are for the weights '{name}' of update {weights['update']}."
    novel = f"Beyond the trusted novelty: {listed(found['novel'])}." if found["novel"] else "None is too novel."
    return [first, f"A field's interval holds in a case if it covers {level} of the values. {novel}"]
