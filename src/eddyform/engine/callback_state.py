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
    """``value`` in the types that load without running code. Raises TypeError with the type that does not."""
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
    """A state that could not be loaded again is left out, because it would take the whole checkpoint with it."""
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
    """By name. A callback whose interval has changed finds its state too, if only one can be meant."""
    names = [callback.name for callback in callbacks]
    matched = {name: stored[name] for name in names if name in stored}
    for name in (name for name in names if name not in stored):
        kind = _without_interval(name)
        rivals = [other for other in names if other not in stored and _without_interval(other) == kind]
        orphans = [other for other in stored if other not in names and _without_interval(other) == kind]
        if len(rivals) == len(orphans) == 1:
            matched[name] = stored[orphans[0]]
    return matched
