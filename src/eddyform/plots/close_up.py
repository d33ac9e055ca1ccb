"""A second, closer view of a plane, where what matters is small in the domain."""

from collections.abc import Callable

import numpy as np

from eddyform.plots.view import Array, View, Window

_SMALL = 0.2  # of the domain's longer side
_MARGIN = 0.25  # of the subject's longer side, all around it


def is_small(subject: Array, whole: Window) -> bool:
    """Whether the points ``subject`` [N, 2] need a close-up."""
    return bool(0 < np.ptp(subject, axis=0).max() < _SMALL * (whole.upper - whole.lower).max())


def with_close_up(look: Callable[[Window], View], whole: Window, subject: Array | None) -> View:
    """The view that ``look`` gives of the ``whole``, above that of the points ``subject`` [N, 2] if they are small."""
    overview = look(whole)
    if subject is None or not is_small(subject, whole):
        return overview
    width = max(whole.shape)
    tight = Window.around(subject, width, _MARGIN)
    sides = tight.upper - tight.lower
    height = round(width * np.clip(sides[1] / sides[0], 0.55, 0.8))
    half = np.array([width, height]) * (sides / [width, height]).max() / 2
    # Moved into the domain, so that a body on its edge does not leave half of the picture empty.
    centre = np.minimum(np.maximum((tight.lower + tight.upper) / 2, whole.lower + half), whole.upper - half)
    centre = np.where(2 * half < whole.upper - whole.lower, centre, (whole.lower + whole.upper) / 2)
    window = Window(centre - half, centre + half, (height, width))
    (left, bottom), (right, top) = whole.pixels(np.stack([window.lower, window.upper]))
    overview.outline((left, top, right, bottom))
    return overview.above(look(window), f"close-up, {2 * half[0]:.3g} wide")
