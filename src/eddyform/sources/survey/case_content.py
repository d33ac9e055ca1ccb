"""Digests of the content of a case, which tell whether another case is a copy without reading either again."""

import hashlib
from dataclasses import dataclass

import numpy as np

from eddyform.core.large import blocks
from eddyform.fields.moments import Floats

# Where the probes lie, as shares of the points. Multiples of the golden ratio fall in step with no grid's rows.
_PROBES = np.arange(1, 9) * (np.sqrt(5) - 1) / 2 % 1


@dataclass(frozen=True, kw_only=True)
class Content:
    """Digests are equal where the numbers are, whatever the format of the files.

    Attributes:
        positions: A digest of the points.
        first_frame: [C] a digest of each channel in the first frame, and ``all_frames`` one over all frames.
        second_frame: A digest of all channels, by which runs of different lengths can be compared.
        probes: [P * C] the last frame at a few points, which tell rounding from a real difference.
    """

    positions: str = ""
    first_frame: tuple[str, ...] = ()
    second_frame: str = ""
    all_frames: tuple[str, ...] = ()
    probes: tuple[float, ...] = ()

    def with_frame(self, values: Floats) -> "Content":
        """Return the content after one more frame, ``values`` [N, C]."""
        digests = tuple(digest_of(channel) for channel in values.T)
        is_second = bool(self.first_frame) and not self.second_frame
        so_far = zip(self.all_frames or [""] * len(digests), digests, strict=True)
        places = (_PROBES * len(values)).astype(int) if len(values) else []
        return Content(
            positions=self.positions,
            first_frame=self.first_frame or digests,
            second_frame=_digest("".join(digests).encode()) if is_second else self.second_frame,
            all_frames=tuple(_digest((before + now).encode()) for before, now in so_far),
            probes=tuple(values[places].ravel().tolist()),
        )


def digest_of(values: Floats) -> str:
    """Return a digest of the numbers in double precision, row by row."""
    digest = hashlib.sha256()
    for rows in blocks(len(values)):
        # Adding 0 turns -0 into 0, which is the same number in other bytes.
        digest.update(np.add(values[rows], 0.0, dtype=np.float64).tobytes())
    return digest.hexdigest()[:16]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
