"""Values that a file marks as missing. Points that never have a value, such as those on land, are left out."""

import math
import zlib

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.sources.formats.arrays.array_files import ArrayFiles
from eddyform.sources.formats.arrays.views import View, all_views, probed_steps

_FRAMES_PROBED = 8
_MOST_WARNINGS = 5


class MissingValues:
    """Finds the points to leave out from a few frames, and checks every frame that is read against them."""

    def __init__(self, files: ArrayFiles) -> None:
        self._files = files
        self._left_out: dict[str, bytes] = {}  # compressed bits, since every case that has been read is remembered
        self._counted: set[tuple[str, str]] = set()
        self._warnings: set[str] = set()

    def left_out(self, case: str) -> np.ndarray | None:
        """Return whether each stored point [N] is left out, or None if none is."""
        if case not in self._left_out:
            mask = self._find(case)
            self._left_out[case] = zlib.compress(np.packbits(mask).tobytes()) if mask.any() else b""
        if not self._left_out[case]:
            return None
        bits = np.frombuffer(zlib.decompress(self._left_out[case]), np.uint8)
        return np.unpackbits(bits, count=math.prod(self._files.contents(case).space.values())).astype(bool)

    def check(self, case: str, step: int, read: list[tuple[View, np.ndarray]]) -> None:
        """Report what is missing in the values [N, k] of a stored frame, besides the points that are left out."""
        gaps = [(view, np.isnan(values).any(axis=1)) for view, values in read if view.array.may_be_missing]
        if not gaps:
            return
        if (left_out := self.left_out(case)) is None:
            left_out = np.zeros_like(gaps[0][1])
        elif present := int((left_out & ~np.any([is_gap for _, is_gap in gaps], axis=0)).sum()):
            problem = f"{present} points have values in frame {step}, but missing values in others"
            raise DataError(f"{self._files.contents(case).where}: {problem}. Fill the gaps, or move the case away.")
        for view, is_gap in gaps:
            if (is_gap & ~left_out).any() and (case, view.key) not in self._counted:
                self._counted.add((case, view.key))
                steps = self._files.steps(case) if "time" in view.sizes else [0]
                count = sum(int(self._gaps(case, view, stored_step)[~left_out].sum()) for stored_step in steps)
                problem = f"'{view.key}' has {count:,} missing values in {case} ({view.array.marked_by})"
                self._warn_of_case(
                    case, f"{problem}, which are read as NaN. Fill them, or leave the field out of layout.fields"
                )

    def _find(self, case: str) -> np.ndarray:
        contents, steps = self._files.contents(case), self._files.steps(case)
        left_out = np.zeros(math.prod(contents.space.values()), bool)
        causes, values = [], 0
        for view in all_views(contents.fields):
            if not view.array.may_be_missing:
                continue
            always = np.ones((len(left_out), view.width), bool)
            for step in probed_steps(steps, _FRAMES_PROBED) if "time" in view.sizes else [0]:
                always &= self._gaps(case, view, step)
                if not always.any():
                    break
            else:
                left_out |= always.any(axis=1)
                values += int(always.sum()) * (len(steps) if "time" in view.sizes else 1)
                causes.append(f"'{view.key}' ({view.array.marked_by})")
        if left_out.all():  # nothing would be left, so the values are reported one by one
            return ~left_out
        if causes:
            points = f"leaving out {left_out.sum():,} of {len(left_out):,} points, which have no value in any frame"
            self._warn_of_case(case, f"{points}: {values:,} missing values of {listed(dict.fromkeys(causes))}")
        return left_out

    def _gaps(self, case: str, view: View, step: int) -> np.ndarray:
        """Return whether each value [N, k] of a stored frame is missing."""
        values = view.read(self._files.addresses[case].number, step)
        return np.isnan(self._files.contents(case).per_point(values))

    def _warn_of_case(self, case: str, message: str) -> None:
        """Warn of the first few cases only, since each of thousands may have a count of its own."""
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(message)
            more = ". Further cases with missing values are not listed" if len(self._warnings) == _MOST_WARNINGS else ""
            self._files.warn.once(self._files.contents(case).where, message + more)
