"""Reading each frame once, where a small dataset would have it read again and again."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

from eddyform.sources.source import Source, SourceView

_MOST_BYTES = 2**28


class KeptFrames(SourceView):
    """Keeps what it reads of ``source`` until it holds 256 MB, and reads the rest each time.

    Nothing is ever dropped. Samples come in random order, so the newest are no more likely to be asked for again.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._tensors: dict[Hashable, Tensor] = {}
        self._parameters: dict[str, dict[str, float]] = {}
        self._room = _MOST_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)

    def positions(self, case: str) -> Tensor:
        return self._kept(case, lambda: self._source.positions(case))

    def frame(self, case: str, step: int) -> Tensor:
        return self._kept((case, step), lambda: self._source.frame(case, step))

    def parameters(self, case: str) -> dict[str, float]:
        if case not in self._parameters:
            self._parameters[case] = self._source.parameters(case)
        return dict(self._parameters[case])

    def _kept(self, key: Hashable, read: Callable[[], Tensor]) -> Tensor:
        """Always a copy, since a transform may write into what it is given."""
        if key not in self._tensors:
            if (values := read()).nbytes > self._room:
                return values
            self._tensors[key], self._room = values.clone(), self._room - values.nbytes
        return self._tensors[key].clone()
