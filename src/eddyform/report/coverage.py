"""What to say beside the coverage of a model's intervals."""

from collections.abc import Mapping
from typing import Any

from eddyform.core.errors import listed


def coverage_sentences(coverage: Mapping[str, Any]) -> list[str]:
    """Explain which cases and weights a table of ``coverage`` is of, and how to read it."""
    level, count = f"{100 * coverage['level']:g}%", coverage["cases"]
    if coverage["were_fitted"]:
        origin = (
            f"The {level} intervals were fitted on {count} cases. Each case is checked here against intervals from "
            f"the others, so the coverage is near {level} by design. eddyform evaluate --data checks them on new cases."
        )
    else:
        origin = f"This is how often the {level} intervals hold on {count} other cases."
    if weights := coverage.get("weights"):
        name = " ".join(filter(None, (weights["checkpoint"], weights["average"])))
        origin += f" They are for the weights '{name}' of update {weights['update']}."
    novel = f"Beyond the trusted novelty: {listed(coverage['novel'])}." if coverage["novel"] else "None is too novel."
    return [origin, f"A field's interval holds in a case if it covers {level} of the values. {novel}"]
