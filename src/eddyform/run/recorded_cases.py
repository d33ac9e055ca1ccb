"""Where the cases are that a run was trained on, and those that it held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eddyform.batch.spec import CaseDigests, DataSpec, field_range_key
from eddyform.cases.conforming import with_names_of
from eddyform.config.kinds import REGISTRY
from eddyform.core.names import user_path
from eddyform.datasets.access import CACHE
from eddyform.datasets.digests import case_digests, dataset_digest
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.run.trained_run import TrainedRun
from eddyform.schema.parser import Parser
from eddyform.sources.layout import Layout, parse_layout
from eddyform.sources.opening import open_with_fields
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool, survey

Node = dict[str, Any]

_PATH_KEYS = ("path", "global_root")


@dataclass(frozen=True, kw_only=True)
class RecordedCases:
    """The cases of the run's dataset ``key``. Runs from before there was a ``digest`` have none."""

    key: str
    path: Path
    layout: Layout | None
    names: list[str]
    digest: str | None
    is_trained_on: bool
    gave_the_statistics: bool

    def for_model(self, predictor: Predictor, names: list[str] | None = None) -> InputCases:
        return InputCases(predictor=predictor, path=self.path, layout=self.layout, chosen=names or self.names)

    def digests(self, spec: DataSpec, cache: Path | None) -> CaseDigests:
        """Return the digests of what the files hold today, of the cases that can still be read."""
        return case_digests(*self._surveyed(spec, cache), spec)

    def have_changed(self, spec: DataSpec, cache: Path | None) -> bool:
        """Say whether any case is gone, or holds other numbers than the run has read."""
        source, cases = self._surveyed(spec, cache)
        if len(cases) < len(self.names):
            return True
        if self.digest is not None:
            return dataset_digest(source, cases, spec) != self.digest
        return self.gave_the_statistics and _leave_the_ranges(with_names_of(source, spec), cases, spec)

    def _surveyed(self, spec: DataSpec, cache: Path | None) -> tuple[Source, list[CaseSummary]]:
        source = open_with_fields(self.path, self.layout, (*spec.fields, *spec.given_channels))
        present = set(source.cases)
        cases = survey(source, [name for name in self.names if name in present], cache)
        return source, [case for case in cases if not case.problems]


def recorded_cases(run: TrainedRun) -> Iterator[RecordedCases]:
    """Yield the cases of each ``simulation_dataset``, the training set first. Other kinds do not record theirs."""
    nodes = {key: node for key, node in run.config["datasets"].items() if node is not None}
    trained_on = trained_keys(run)
    if not is_simulation(nodes[trained_on[0]]):
        return
    for key in dict.fromkeys((trained_on[0], *nodes)):
        if is_simulation(nodes[key]) and "cases" in run.records.get(key, {}):
            yield cases_of(run, key, is_trained_on=key in trained_on)


def trained_keys(run: TrainedRun) -> list[str]:
    """Return the key of the training set, and those of the datasets that are mixed with it."""
    keys = [key for key, node in run.config["datasets"].items() if node is not None]
    return ["train" if "train" in keys else keys[0], *(run.train_node.get("mixed_with") or ())]


def cases_of(run: TrainedRun, key: str, *, is_trained_on: bool) -> RecordedCases:
    """Return the cases of the ``simulation_dataset`` called ``key``."""
    node = relocated(run.config["datasets"][key], run.started_in)
    layout = parse_layout(node["layout"], str(run.root)) if node.get("layout") else None
    is_main = key == next(iter(run.records)) and node.get("split", "train") == "train"
    return RecordedCases(
        key=key,
        path=user_path(node["path"]),
        layout=layout,
        names=run.records[key]["cases"],
        digest=run.records[key].get("digest"),
        is_trained_on=is_trained_on,
        gave_the_statistics=is_trained_on and is_main and not node.get("units_from"),
    )


def cache_of(run: TrainedRun) -> Path | None:
    """Return the folder in which the run has left the survey of its cases, unless the run was moved away from it."""
    cache = run.store.output_path / CACHE
    return cache if cache.is_dir() else None


def _leave_the_ranges(source: Source, cases: Sequence[CaseSummary], spec: DataSpec) -> bool:
    """Say whether a parameter or a field of the ``cases`` has a value that none had in training."""
    pooled = pool(cases)
    extremes = {name: figures[2:] for name, figures in pooled.parameters.items()}
    for name, least, most in zip(source.channels, pooled.minimum, pooled.maximum, strict=True):
        extremes[field_range_key(name, spec.parameters)] = (least, most)
    for name, (low, high) in spec.ranges.items():
        least, most = extremes.get(name, (low, high))
        rounding = 1e-5 * max(abs(low), abs(high))
        if least < low - rounding or most > high + rounding:
            return True
    return False


def is_simulation(node: Node) -> bool:
    return Parser(replace(REGISTRY, imports=False)).parse_kind(node, "dataset", ()).plain_kind == "simulation_dataset"


def relocated(node: Node, started_in: str | None) -> Node:
    """Make a dataset's relative paths start where the run did. If that folder is gone, they stay as they are."""
    paths = {key: Path(started_in, node[key]) for key in _PATH_KEYS if started_in and node.get(key)}
    return node | {key: str(path) for key, path in paths.items() if path.exists()}
