"""kappadata's sample wrappers, around one of its own datasets or one of ours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from kappadata.datasets import KDDataset
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.core.errors import ConfigError, DataError, Problem
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset
from eddyform.geometry.mesh import Mesh
from eddyform.schema.recipe import Recipe
from eddyform.upt.kd_adapter import KdAdapter, drawing


def with_sample_wrappers(dataset: Any, wrappers: Sequence[Recipe]) -> Dataset:
    """Return ``dataset`` inside the ``wrappers``, of which the first is the innermost."""
    return _Wrapped(dataset, wrappers) if isinstance(dataset, Dataset) else KdAdapter(_stacked(dataset, wrappers))


def _stacked(dataset: Any, wrappers: Sequence[Recipe]) -> Any:
    for recipe in wrappers:
        try:
            dataset = recipe.build({"dataset": dataset})
        except (AssertionError, TypeError, KeyError) as error:  # how kappadata refuses a transform
            cause = str(error).partition(" (possibilities")[0] or "a transform needs a kind"
            raise ConfigError([Problem(recipe.path, f"kappadata refuses this: {cause}.")]) from error
    return dataset


class _Items(KDDataset):
    """One of our datasets, with the methods that wrappers call. A wrapper may ask for other samples too."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self._dataset = dataset
        self.begin(Draw(0, "spec", 0, 0))

    def __len__(self) -> int:
        return len(self._dataset)

    def begin(self, draw: Draw) -> None:
        self._draw = draw
        self._samples: dict[int, Batch] = {}

    def sample(self, index: int) -> Batch:
        if index not in self._samples:
            self._samples[index] = self._dataset.sample(index, self._draw)
        return self._samples[index]

    # The values are copies, because some transforms work in place.
    def getitem_x(self, idx: int, ctx: object = None) -> Tensor | None:
        values = self.sample(idx).inputs.values
        return None if values is None else values.clone()

    def getitem_target(self, idx: int, ctx: object = None) -> Tensor:
        return self.sample(idx).target.clone()

    def getitem_mesh_pos(self, idx: int, ctx: object = None) -> Tensor:
        return self.sample(idx).inputs.pos.clone()

    def getitem_query_pos(self, idx: int, ctx: object = None) -> Tensor:
        return self.sample(idx).queries.pos.clone()


class _Wrapped(Dataset):
    def __init__(self, dataset: Dataset, wrappers: Sequence[Recipe]) -> None:
        self.spec, self.record = dataset.spec, dataset.record
        self._dataset, self._items = dataset, _Items(dataset)
        self._outermost = _stacked(self._items, wrappers)
        changes_x = any(hasattr(type(wrapper), "getitem_x") for wrapper in self._outermost.all_wrappers)
        if changes_x and not self.spec.history:
            message = "steady data has no input frames, so there is no x to change. Remove this wrapper."
            raise ConfigError([Problem(wrappers[0].path[:-1], message)])

    def __len__(self) -> int:
        return len(self._items)

    def sample(self, index: int, draw: Draw) -> Batch:
        self._items.begin(draw)
        sample = self._items.sample(index)
        ctx: dict[str, Any] = {}

        def item(name: str, before: Tensor) -> Tensor:
            after = torch.as_tensor(getattr(self._outermost, f"getitem_{name}")(index, ctx)).to(before.dtype)
            if after.shape != before.shape:
                shapes = f"from {tuple(before.shape)} to {tuple(after.shape)}"
                raise DataError(f"sample_wrappers change the shape of {name} {shapes}. They may change only values.")
            return after

        with drawing(self._outermost, draw):
            values = None if sample.inputs.values is None else item("x", sample.inputs.values)
            inputs = replace(sample.inputs, pos=item("mesh_pos", sample.inputs.pos), values=values)
            queries = inputs
            if sample.queries is not sample.inputs:
                queries = replace(sample.queries, pos=item("query_pos", sample.queries.pos))
            return replace(sample, inputs=inputs, queries=queries, target=item("target", sample.target))

    def case_mesh(self, index: int) -> Mesh | None:
        return self._dataset.case_mesh(index)
