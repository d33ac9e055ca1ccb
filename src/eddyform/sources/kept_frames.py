"""Reading each frame once, where training would have it read again and again."""

from collections.abc import Callable, Hashable
from functools import partial

from torch import Tensor

from eddyform.sources.keeping import Keep
from eddyform.sources.memory import LazyMapping
from eddyform.sources.rows import RowReader, Rows, take
from eddyform.sources.source import Source, SourceView

_MOST_BYTES = 2**28


class KeptFrames(SourceView):
    """Keeps the frames and positions of ``source`` and its regions, unless it can read single rows of them itself.

    What it hands out is always a copy, since a transform may write into what it is given.
    """

    def __init__(self, source: Source, keep: Keep | None = None, region: str | None = None) -> None:
        super().__init__(source)
        self._keep, self._region_name = keep or Keep(_MOST_BYTES), region
        self._parameters: dict[str, dict[str, float]] = {}
        self.regions = LazyMapping({name: partial(_kept_region, source, self._keep, name) for name in source.regions})

    def positions(self, case: str) -> Tensor:
        return take(self.position_rows(case), None)

    def frame(self, case: str, step: int) -> Tensor:
        return take(self.frame_rows(case, step), None)

    def position_rows(self, case: str) -> Rows:
        return self._kept(case, partial(self._source.position_rows, case))

    def frame_rows(self, case: str, step: int) -> Rows:
        return self._kept((case, step), partial(self._source.frame_rows, case, step))

    def parameters(self, case: str) -> dict[str, float]:
        if case not in self._parameters:
            self._parameters[case] = self._source.parameters(case)
        return dict(self._parameters[case])

    def _kept(self, key: Hashable, read: Callable[[], Rows]) -> Rows:
        values = self._keep.get((self._region_name, key), lambda: _on_its_own(read()))
        if isinstance(values, RowReader):
            return values
        return RowReader(len(values), lambda rows: values.clone() if rows is None else take(values, rows))


def _kept_region(source: Source, keep: Keep, name: str) -> Source:
    return KeptFrames(source.regions[name], keep, name)


def _on_its_own(values: Rows) -> Rows:
    """A view would keep all that it is a view of."""
    return values if isinstance(values, RowReader) else values.clone()
