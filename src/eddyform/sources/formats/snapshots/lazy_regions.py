"""The further regions of a source, which are opened only when they are used."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from eddyform.sources.source import Source


class LazyRegions(Mapping[str, Source]):
    """Further regions, each of which is opened when it is first asked for. Most runs ask for none."""

    def __init__(self, names: Iterable[str], open_region: Callable[[str], Source]) -> None:
        self._names, self._open_region = list(names), open_region
        self._opened: dict[str, Source] = {}

    def __getitem__(self, name: str) -> Source:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._opened:
            self._opened[name] = self._open_region(name)
        return self._opened[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
