"""Refusing a model whose weights cannot fit, before the system ends the process for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from torch import nn

from eddyform.core.errors import ConfigError, KeyPath, Problem
from eddyform.engine.passes import is_out_of_memory


@contextmanager
def within_memory(path: KeyPath) -> Iterator[None]:
    """The parameters that are created inside may take half of the free memory. ``path`` is blamed if they do not fit.

    Layers register a parameter before they fill it, so the one that is too large has not been touched yet.
    """
    budget, used = psutil.virtual_memory().available // 2, 0
    message = f"its weights need more than {budget / 1e9:.3g} GB, half of the free memory. Lower its dim or depth."

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal used
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            used += parameter.nbytes
        if used > budget:
            raise ConfigError([Problem(path, message)])

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError([Problem(path, "its weights do not fit into memory. Lower its dim or depth.")]) from error
