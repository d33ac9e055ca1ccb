"""Callbacks' state on its way into a checkpoint and back."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from eddyform.engine.callback import Callback

logger = logging.getLogger(__name__)

_PLAIN = (type(None), bool, int, float, str, bytes)
_INTERVAL = re.compile(r"(, |\()[EUS]\d+(_[EUS]\d+)*\)")


def _loadable(value: Any) -> Any:
    """Return ``value`` in the types that load without running code. Raises TypeError with the type that does not."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in _PLAIN or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, dict):
        return {_loadable(key): _loadable(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_loadable, value))
    raise TypeError(type(value).__name__)


def collect_states(callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Return each callback's state. One that could not be loaded is left out, or it would spoil the checkpoint."""
    states = {}
    for callback in callbacks:
        state = callback.state_dict()
        try:
            states[callback.name] = _loadable(state)
        except TypeError as error:
            logger.warning(
                f"the state of {callback.name} holds a {error}, so it is not saved and a resume will lack it. "
                "Return tensors, numbers, text, lists and dicts from state_dict"
            )
    return states


def _without_interval(name: str) -> str:
    return _INTERVAL.sub(lambda match: ")" if match[1] == ", " else "", name.partition(" #")[0])


def match_states(callbacks: Sequence[Callback], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return each callback's stored state. A callback whose interval has changed gets it too, if only one fits."""
    names = [callback.name for callback in callbacks]
    matched = {name: stored[name] for name in names if name in stored}
    unmatched = [name for name in names if name not in stored]
    for name in unmatched:
        kind = _without_interval(name)
        rivals = [rival for rival in unmatched if _without_interval(rival) == kind]
        orphans = [orphan for orphan in stored if orphan not in names and _without_interval(orphan) == kind]
        if len(rivals) == len(orphans) == 1:
            matched[name] = stored[orphans[0]]
    return matched
