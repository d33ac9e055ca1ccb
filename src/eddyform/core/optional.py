"""The one place that imports pyvista, which is an optional extra."""

from typing import Any

from eddyform.core.errors import UserError


def import_pyvista(purpose: str) -> Any:
    """The ``pyvista`` module. ``purpose`` opens the message when it is missing, as in "Reading VTK files"."""
    try:
        import pyvista
    except ImportError as error:
        remedy = 'Install it with pip install ".[vtk]" in eddyform\'s folder.'
        raise UserError(f"{purpose} needs pyvista, which cannot be imported ({error}). {remedy}") from error
    return pyvista
