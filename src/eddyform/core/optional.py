"""The one place that imports the packages of the optional extras."""

import importlib
from typing import Any

from eddyform.core.errors import UserError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, which comes with ``extra``. ``purpose``, such as "Reading VTK files", opens the error."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f'Install it with pip install ".[{extra}]" in eddyform\'s folder.'
        raise UserError(f"{purpose} needs {module}, which cannot be imported ({error}). {remedy}") from error


def import_pyvista(purpose: str) -> Any:
    return import_extra("pyvista", "vtk", purpose)
