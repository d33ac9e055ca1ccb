"""Finding callbacks that would log different values under one metric key."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from eddyform.core.errors import Problem
from eddyform.engine.callback import Callback, Evaluation
from eddyform.schema.recipe import Recipe
from eddyform.store.metric_log import Declared

# The arguments of the built-in callbacks that change a value without showing in its key.
_DECISIVE = {"rollout_steps", "rollout", "vrmse_epsilon", "sinkhorn_stride", "reduce"}
_DECISIVE |= {"label_key", "num_classes", "num_views", "k", "temperature"}


def key_clashes(callbacks: Sequence[tuple[Recipe, Callback, Declared]]) -> Iterator[Problem]:
    """Yield a problem for each pair that clashes. Callbacks that log the same value may share its key."""
    for (first, earlier, earlier_keys), (second, later, later_keys) in combinations(callbacks, 2):
        remedy = "Give one of them a label" if isinstance(later, Evaluation) else "Remove one, or change its key"
        shared_keys = [key for key in later_keys if key in earlier_keys and "*" not in key]
        for key in shared_keys:
            if reason := _difference(key, first, second, earlier.interval != later.interval):
                yield Problem(second.path, f"logs '{key}', as does {earlier.display_name} with {reason}. {remedy}.")
                break


def _difference(key: str, first: Recipe, second: Recipe, intervals_differ: bool) -> str | None:
    if first.entry is None or second.entry is None:
        if first.target is not second.target:
            return "another kind"
        return "other arguments" if first.written != second.written else None
    if key.startswith("lossdiff/") and intervals_differ:
        return "another interval"
    decisive = set(_DECISIVE)
    if re.search(r"/0to\d+/", key):
        decisive.remove("rollout_steps")
    if key.startswith("baseline/"):
        decisive.remove("rollout")
    shared = sorted(decisive & first.arguments.keys() & second.arguments.keys())
    return next((f"another {name}" for name in shared if _value(first, name) != _value(second, name)), None)


def _value(recipe: Recipe, name: str) -> object:
    """A mapping counts by what it sets beyond the defaults, so that leaving it out equals spelling them out."""
    value = recipe.arguments[name]
    if not isinstance(value, Recipe):
        return value
    assert value.target is not None
    built = value.build()
    return None if built == value.target() else built
