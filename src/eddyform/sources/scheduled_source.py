"""The base of sources whose parameters may change in time."""

from abc import abstractmethod
from collections.abc import Callable

from eddyform.sources.source import Source


class ScheduledSource(Source):
    """A source with parameters that are stored with its frames, or that a table gives for any time."""

    def parameters(self, case: str) -> dict[str, float]:
        return self.parameters_at(case, 0)

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        def time() -> float:
            times = self.times(case)
            return step if times is None else times[step]

        return self._parameters(case, step, time)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        return self._parameters(case, self.num_frames(case) - 1, lambda: time)

    @abstractmethod
    def _parameters(self, case: str, step: int, time: Callable[[], float]) -> dict[str, float]:
        """Those of the frame ``step``, and of tables at ``time()``. Finding the time may open every file of a case."""
