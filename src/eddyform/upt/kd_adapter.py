"""A user's kappadata ``KDDataset``, written for UPT, as a dataset here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw, seeded
from eddyform.datasets.dataset import Dataset
from eddyform.geometry.points import Points

_REQUIRED = ("x", "mesh_pos", "target")


@contextmanager
def drawing(dataset: Any, draw: Draw) -> Iterator[None]:
    """Seed a ``KDDataset`` and the transforms of its wrappers for the random choices of one sample."""
    for number, wrapper in enumerate(reversed(dataset.all_wrappers)):
        # A transform keeps a generator of its own, whose state would depend on all samples before.
        transform: Any = vars(wrapper).get("transform")
        if hasattr(transform, "set_rng"):
            transform.set_rng(np.random.default_rng(draw.seed(f"transform {number}")))
    with seeded(draw.seed("kappadata")):
        yield


class KdAdapter(Dataset):
    """Reads ``getitem_x`` [N, history * C], ``getitem_mesh_pos`` [N, D] and ``getitem_target`` [Q, C] or [Q, C, T].

    Optional are ``getitem_query_pos`` [Q, D] (default: the mesh), ``getitem_velocity``, and ``getitem_timestep``
    with ``getshape_timestep``. The items of one sample share a ``ctx``, and the global generators are seeded for it.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        name = type(dataset).__name__
        if missing := [f"getitem_{item}" for item in _REQUIRED if not self._offers(item)]:
            raise DataError(f"{name} has no {' and no '.join(missing)}. A KDDataset needs x, mesh_pos and target.")
        if len(dataset) == 0:
            raise DataError(f"{name} has no samples.")
        first = self.sample(0, Draw(0, "spec", 0, 0))
        assert first.inputs.values is not None
        channels = first.target.shape[1]
        width = first.inputs.values.shape[1]
        if width % channels:
            raise DataError(f"{name}: x has {width} channels, which is no whole number of frames of {channels}.")
        steps = dataset.getshape_timestep()[0] if hasattr(dataset, "getshape_timestep") else 1
        self.spec = DataSpec(
            fields=tuple(f"channel{number}" for number in range(channels)),
            bounds=tuple((float(axis.min()), float(axis.max())) for axis in first.inputs.pos.unbind(dim=1)),
            history=width // channels,
            num_timesteps=first.target.shape[2] if first.target.ndim == 3 else steps,
            parameters=("velocity",) if self._offers("velocity") else (),
            trajectories=first.target.ndim == 3,
            queries_are_inputs=first.queries is first.inputs,
        )

    def __len__(self) -> int:
        return len(self._dataset)

    def sample(self, index: int, draw: Draw) -> Batch:
        ctx: dict[str, Any] = {}
        names = [name for name in (*_REQUIRED, "query_pos", "timestep", "velocity") if self._offers(name)]
        with drawing(self._dataset, draw):
            items = {name: torch.as_tensor(getattr(self._dataset, f"getitem_{name}")(index, ctx)) for name in names}
        inputs = queries = Points(items["mesh_pos"].float(), items["x"].float(), (len(items["x"]),))
        if "query_pos" in items and not torch.equal(items["query_pos"].float(), inputs.pos):
            queries = Points(items["query_pos"].float(), None, (len(items["query_pos"]),))
        conditions = {"timestep": items.get("timestep", torch.tensor(0)).long().reshape(1)}
        if "velocity" in items:
            conditions["velocity"] = items["velocity"].float().reshape(1)
        return Batch(inputs, queries, items["target"].float(), conditions)

    def _offers(self, item: str) -> bool:
        return hasattr(self._dataset, f"getitem_{item}")
