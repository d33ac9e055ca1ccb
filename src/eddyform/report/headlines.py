"""The few numbers that say how a run went, each beside its baseline."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_VARIANT = r"latent|teacher_forced|members=\d+|ema(=[\d.e-]+)?"
_BASELINES, _FIRST_TERMS = ("persistence", "constant_velocity", "mean"), ("x_hat", "target")
_DERIVED = re.compile(r"/(min|max|last|last10|last50|atbest/.*|best|best/key)$")
_HEADLINES = re.compile(
    r"loss/online/(total|x_hat)/.*|loss/[^/]+/(total|x_hat|target|rollout)(/.*)?|probe/[^/]+/knn_accuracy.*"
    rf"|(spatial_correlation_time/thresh08|correlation)/[^/]+(/({_VARIANT}))*|delta/.*/overall/normalized(/.*)?"
    r"|delta/.*/0to(5|20)/overall/mse(/.*)?|ekin/[^/]+/vel_error"
    r"|error/([^/]+/){1,3}(centred|relative)_l2/overall(/.*)?|rollout/[^/]+/centred_l2/overall(/.*)?"
)
_LABELS = {
    r"loss/online/total": "training loss",
    r"loss/online/x_hat": "training loss of one step",
    r"loss/[^/]+/total": "loss of single predictions",
    r"loss/[^/]+/(x_hat|target)": "the same, without the extra terms",
    r"loss/[^/]+/rollout": "loss over whole rollouts",
    r"error/.*/centred_l2/": "error relative to what varies (0.1 is 10%)",
    r"error/": "error relative to the field's size (0.1 is 10%)",
    r"rollout/": "error of whole rollouts, relative to what varies",
    r"spatial_correlation_time/": "steps that follow the truth (correlation 0.8)",
    r"correlation/": "correlation between the fields (1 is best)",
    r"delta/.*/mse": "squared error of the positions over {steps} steps",
    r"delta/": "absolute error over {steps} steps",
    r"ekin/": "error of the velocities",
    r"probe/": "share of cases told apart by their latent state",
}


@dataclass(frozen=True)
class Headline:
    key: str
    value: float
    baseline: float | None


def label_of(key: str) -> str:
    """What a headline's key measures, in plain words."""
    words = next((words for pattern, words in _LABELS.items() if re.match(pattern, key)), "")
    return words.format(steps=steps[1] if (steps := re.search(r"/0to(\d+)/", key)) else "")


def baseline_key(key: str, known: Mapping[str, Any]) -> str | None:
    """The key under which the trivial prediction has the score that the model has under ``key``."""
    firsts = (known.get(key.replace("/total", f"/{term}"), known.get(key)) for term in _FIRST_TERMS)
    if key.startswith("loss/") and any(first != known.get(key) for first in firsts):
        return None  # the total has further terms, which the baseline is not scored on
    parts = [part for part in key.split("/") if not re.fullmatch(_VARIANT, part)]
    for place in range(1, len(parts)):
        rest = parts[:place] + parts[place + 1 :]
        rest = [] if rest[0] == "loss" and rest[1:2] and rest[1] in ("total", *_FIRST_TERMS) else rest
        for name in _BASELINES:
            if (candidate := "/".join(["baseline", parts[place], name, *rest])) in known:
                return candidate
    return None


def is_scored_by_grid(key: str, summary: Mapping[str, Any]) -> bool:
    """Return whether ``key`` is a mean over several grids, each of which has that score too."""
    parts = key.split("/")
    by_grid = re.escape("/".join(parts[:2])) + r"/grid_[\dx]+/" + re.escape("/".join(parts[2:]))
    return any(re.match(by_grid, other) for other in summary)


def headlines(summary: Mapping[str, Any]) -> list[Headline]:
    keys = [key for key, v in summary.items() if isinstance(v, int | float) and not _DERIVED.search(key)]
    keys = [key for key in keys if _HEADLINES.fullmatch(key) and not is_scored_by_grid(key, summary)]
    if any("/centred_l2/" in key for key in keys):
        keys = [key for key in keys if "/relative_l2/" not in key]
    for term in (f"/{name}" for name in _FIRST_TERMS):
        keys = [key for key in keys if term not in key or summary[key] != summary.get(key.replace(term, "/total"))]
    # One interval of the training loss is enough. The correlation across channels only stands in for a spatial one.
    online = sorted(key for key in keys if key.startswith("loss/online/"))
    spatial = any(key.startswith("spatial_") for key in keys)
    keys = [key for key in keys if key not in online and not (spatial and key.startswith("correlation/"))]
    training = [key for key in online if key.endswith(online[0].rpartition("/")[2])]
    keys = [*training, *sorted(keys, key=lambda key: (not key.startswith("loss/"), "/rollout" in key, key))]
    return [Headline(key, summary[key], summary.get(baseline_key(key, summary) or "")) for key in keys]


def baseline_name(summary: Mapping[str, Any]) -> str:
    """What the run is compared with, in words."""
    used = {key.split("/")[2] for key in summary if key.startswith("baseline/") and key.count("/") > 1}
    return next((name for name in _BASELINES if name in used), "baseline").replace("_", " ")
