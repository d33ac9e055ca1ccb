"""The few numbers that say how a run went, each beside its baseline."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_VARIANT = r"latent|teacher_forced|ema(=[\d.e-]+)?"
_DERIVED = re.compile(r"/(min|max|last|last10|last50|atbest/.*|best|best/key)$")
_HEADLINES = re.compile(
    r"loss/online/total/.*|loss/[^/]+/(total|x_hat|rollout)(/.*)?|probe/[^/]+/knn_accuracy.*"
    rf"|(spatial_correlation_time/thresh08|correlation)/[^/]+(/({_VARIANT}))*|delta/.*/overall/normalized(/.*)?"
)


@dataclass(frozen=True)
class Headline:
    key: str
    value: float
    baseline: float | None


def baseline_key(key: str, known: Mapping[str, Any]) -> str | None:
    """The key under which persistence has the score that the model has under ``key``."""
    if key.startswith("loss/") and known.get(key.replace("/total", "/x_hat"), known.get(key)) != known.get(key):
        return None  # the total has further terms, which persistence is not scored on
    parts = [part for part in key.split("/") if not re.fullmatch(_VARIANT, part)]
    for place in range(1, len(parts)):
        rest = parts[:place] + parts[place + 1 :]
        rest = [] if rest[:2] in (["loss", "total"], ["loss", "x_hat"]) else rest
        if (candidate := "/".join(["baseline", parts[place], "persistence", *rest])) in known:
            return candidate
    return None


def headlines(summary: Mapping[str, Any]) -> list[Headline]:
    keys = [key for key, v in summary.items() if isinstance(v, int | float) and not _DERIVED.search(key)]
    keys = [key for key in keys if _HEADLINES.fullmatch(key)]
    keys = [key for key in keys if "/x_hat" not in key or summary[key] != summary.get(key.replace("/x_hat", "/total"))]
    # One training loss is enough, and the correlation across channels matters only where there is no spatial one.
    online = sorted(key for key in keys if key.startswith("loss/online/"))
    spatial = any(key.startswith("spatial_") for key in keys)
    keys = [key for key in keys if key not in online and not (spatial and key.startswith("correlation/"))]
    keys = [*online[:1], *sorted(keys, key=lambda key: (not key.startswith("loss/"), "/rollout" in key, key))]
    return [Headline(key, summary[key], summary.get(baseline_key(key, summary) or "")) for key in keys]
