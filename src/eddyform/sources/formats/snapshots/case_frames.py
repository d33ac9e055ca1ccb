"""The opened cases of a format with snapshots. A source and its further regions share them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from eddyform.core.errors import suggest
from eddyform.sources.cases import kept_frames
from eddyform.sources.formats.snapshots.frame_files import check_gaps
from eddyform.sources.formats.snapshots.series import OpenSeries, Series, Snapshot
from eddyform.sources.layout import Layout
from eddyform.sources.memory import Notices, Recent
from eddyform.sources.source import MissingRegion

_MOST_BYTES_OF_PARTS = 2**27


class CaseFrames:
    """Reads any region of any case. Steps count from the first frame that the layout keeps."""

    def __init__(self, places: Mapping[str, Path], open_series: OpenSeries, layout: Layout, notices: Notices) -> None:
        self.places, self.notices = places, notices
        self._open_series, self._layout = open_series, layout
        self._open: Recent[tuple[Series, range]] = Recent(8)
        self._times: dict[str, Sequence[float] | None] = {}
        self._constants: dict[str, dict[str, float]] = {}
        self._parts: Recent[dict[int, Mapping[str, Snapshot]]] = Recent(1)

    def series(self, case: str) -> Series:
        return self._opened(case)[0]

    def count(self, case: str) -> int:
        return len(self._opened(case)[1])

    def times(self, case: str) -> Sequence[float] | None:
        if case not in self._times:
            series, steps = self._opened(case)
            times = series.times()
            self._times[case] = None if times is None else times[steps.start :]
        return self._times[case]

    def constants(self, case: str) -> dict[str, float]:
        if case not in self._constants:
            self._constants[case] = self.series(case).constants()
        return dict(self._constants[case])

    def files(self, case: str) -> list[Path]:
        # Not of the open series, which would miss frames that have been added since.
        return self._open_series(self.places[case], self._layout, self.notices).files()

    def read(self, case: str, step: int, part: str | None) -> Snapshot:
        series, steps = self._opened(case)
        if part is None or part == series.main_name():
            return series.read(steps[step])
        parts = self._parts_at(case, steps[step]) if part in series.parts() else {}
        if part not in parts:
            hint = suggest(part, series.parts())
            raise MissingRegion(f"{self.places[case]} has no region '{part}'. {hint}")
        return parts[part]

    def _parts_at(self, case: str, step: int) -> Mapping[str, Snapshot]:
        """Boundaries are small, so those of a whole case are kept while one after the other is asked for."""
        known = self._parts.get(case, dict)
        if step not in known:
            parts = self.series(case).read_parts(step)
            size = sum(values.nbytes for each in parts.values() for values in (each.points, *each.arrays.values()))
            if size * len(known) > _MOST_BYTES_OF_PARTS:
                known.clear()
            known[step] = parts
        return known[step]

    def _opened(self, case: str) -> tuple[Series, range]:
        def load() -> tuple[Series, range]:
            place, first = self.places[case], self._layout.first_frame
            series = self._open_series(place, self._layout, self.notices)
            steps = kept_frames(place, len(series.stamps), series.first_frame if first is None else first)
            if not series.are_stamps_stated:
                check_gaps(place, series.stamps[steps.start :], series.timed)
            return series, steps

        return self._open.get(case, load)
