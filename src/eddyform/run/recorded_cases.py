"""Where the cases are that a run was trained on, and those that it held out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eddyform.config.kinds import REGISTRY
from eddyform.core.names import user_path
from eddyform.core.parser import Parser
from eddyform.inference.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.run.trained_run import TrainedRun
from eddyform.sources.layout import Layout
from eddyform.sources.layout_parsing import parse_layout

Node = dict[str, Any]

_PATH_KEYS = ("path", "global_root")


@dataclass(frozen=True, kw_only=True)
class RecordedCases:
    """Those of one of a run's datasets."""

    path: Path
    layout: Layout | None
    names: list[str]
    is_trained_on: bool

    def for_model(self, predictor: Predictor, names: list[str] | None = None) -> InputCases:
        return InputCases(predictor=predictor, path=self.path, layout=self.layout, chosen=names or self.names)


def recorded_cases(run: TrainedRun) -> Iterator[RecordedCases]:
    """The training set is the first. Only a ``simulation_dataset`` says where its cases are."""
    nodes = {key: node for key, node in run.config["datasets"].items() if node is not None}
    train_key = "train" if "train" in nodes else next(iter(nodes))
    if not is_simulation(nodes[train_key]):
        return
    trained_on = (train_key, *(run.train_node.get("mixed_with") or ()))
    for key in dict.fromkeys((train_key, *nodes)):
        if is_simulation(nodes[key]) and "cases" in run.records.get(key, {}):
            yield cases_of(run, key, is_trained_on=key in trained_on)


def cases_of(run: TrainedRun, key: str, *, is_trained_on: bool) -> RecordedCases:
    """Those of the ``simulation_dataset`` called ``key``."""
    node = relocated(run.config["datasets"][key], run.started_in)
    layout = parse_layout(node["layout"], str(run.root)) if node.get("layout") else None
    names = run.records[key]["cases"]
    return RecordedCases(path=user_path(node["path"]), layout=layout, names=names, is_trained_on=is_trained_on)


def is_simulation(node: Node) -> bool:
    return Parser(replace(REGISTRY, imports=False)).parse_kind(node, "dataset", ()).plain_kind == "simulation_dataset"


def relocated(node: Node, started_in: str | None) -> Node:
    """Relative paths start where the run did. If that is gone, as on another machine, they start here."""
    paths = {key: Path(started_in, node[key]) for key in _PATH_KEYS if started_in and node.get(key)}
    return node | {key: str(path) for key, path in paths.items() if path.exists()}
