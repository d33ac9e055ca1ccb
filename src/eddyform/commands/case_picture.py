"""A picture of one case: its fields at the last frame."""

from PIL import Image

from eddyform.plots.fields import draw_fields
from eddyform.sources.source import Source

_MOST_PANELS = 12


def draw_case(source: Source, case: str) -> Image.Image:
    """A panel for each of the first channels. A bare geometry is coloured by its first coordinate."""
    last = source.num_frames(case) - 1
    positions, values = source.positions(case).double().numpy(), source.frame(case, last).double().numpy()
    panels = dict(zip(source.channels[:_MOST_PANELS], values.T, strict=False))
    caption = case + (f", frame {last}" if last else "")
    if len(panels) < len(source.channels):
        caption += f", {len(panels)} of {len(source.channels)} fields"
    return draw_fields(positions, panels or {"x": positions[:, 0]}, {}, caption)
