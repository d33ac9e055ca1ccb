"""The painter of ``comparison``."""

from eddyform.plots.comparison import Painter

__all__ = ["Painter"]
