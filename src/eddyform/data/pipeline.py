"""A dataset as a run uses it: wrapped, transformed and labelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import torch

from eddyform.core.errors import SettingError
from eddyform.core.recipe import Recipe
from eddyform.core.schema import NonNegativeFloat, OfRole, PositiveFloat, PositiveInt, Tokens
from eddyform.core.seeding import Draw, derive_generator
from eddyform.data.augmentation import Augment, Augmentation
from eddyform.data.batch import Batch
from eddyform.data.dataset import Dataset
from eddyform.data.graphs import connect
from eddyform.data.neighbours import RadiusSearch, Selection
from eddyform.data.points import Points
from eddyform.data.supernodes import PickSupernodes, Placement

IndexWrapper = Callable[[Sequence[int]], list[int]]
SampleTransform = Callable[[Batch, Draw], Batch]


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    """The keys that every dataset takes.

    ``input_noise`` adds Gaussian noise of this deviation to the normalised input frames, and not to the target.
    ``augmentation`` reflects, rotates and shifts each sample, as docs/datasets.md describes.
    ``units_from`` is a run folder or an export, whose fields and units the training set takes instead of its own.
    """

    dataset_wrappers: Sequence[Annotated[IndexWrapper, OfRole("dataset_wrapper")]] = ()
    sample_wrappers: Sequence[Annotated[Recipe, OfRole("sample_wrapper")]] = ()
    collators: Sequence[Annotated[SampleTransform, OfRole("collator")]] = ()
    num_supernodes: Tokens | None = None
    supernode_selection: Placement = "uniform"
    radius_graph_r: PositiveFloat | None = None
    radius_graph_max_num_neighbors: PositiveInt | None = None
    radius_graph_selection: Selection = "uniform"
    input_noise: NonNegativeFloat = 0.0
    augmentation: Augmentation | None = None
    units_from: Path | None = None


class Pipeline(Dataset):
    """The loader's workers build the ``graphs``, by ``search`` if that is given and else by the dataset's settings.

    ``size_range`` is for smoke tests: samples are repeated up to its first number, or drawn down to its second.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: DatasetSettings,
        size_range: tuple[int, int] | None = None,
        search: RadiusSearch | None = None,
        graphs: Sequence[str] = (),
    ) -> None:
        self._imposed, self._graphs = search, graphs
        self.spec, self.record = dataset.spec, dict(dataset.record)
        self._dataset = dataset
        self._transforms: list[SampleTransform] = []
        if settings.augmentation is not None:
            self._transforms.append(Augment(settings.augmentation, self.spec))
        if settings.supernode_selection != "uniform" and settings.num_supernodes is None:
            raise SettingError("supernode_selection", "has no effect without num_supernodes. Set that, or remove this.")
        supernodes = PickSupernodes(num_supernodes=settings.num_supernodes, selection=settings.supernode_selection)
        self._transforms += [supernodes, *settings.collators]
        if settings.input_noise:
            if not self.spec.history or self.spec.motion:
                raise SettingError("input_noise", "is for fields that change in time. Particles have noise_std.")
            self._transforms.append(partial(_with_noise, settings.input_noise))
        self._search = None
        if (radius := settings.radius_graph_r or self.spec.radius) is not None:
            self._search = RadiusSearch(
                radius, settings.radius_graph_max_num_neighbors, settings.radius_graph_selection
            )
        elif settings.radius_graph_max_num_neighbors is not None:
            message = "has no effect without radius_graph_r. Set that too, or remove this."
            raise SettingError("radius_graph_max_num_neighbors", message)
        self._indices: Sequence[int] = range(len(dataset))
        for wrapper in settings.dataset_wrappers:
            try:
                self._indices = wrapper(self._indices)
            except ValueError as error:
                raise SettingError("dataset_wrappers", str(error)) from error
            if not self._indices:
                raise SettingError("dataset_wrappers", f"leave none of the {len(dataset)} samples. Widen the range.")
        if size_range is not None:
            kept = torch.randperm(len(self._indices), generator=derive_generator("smoke test"))[: size_range[1]]
            positions = sorted(kept.tolist()) * -(-size_range[0] // len(kept))
            self._indices = [self._indices[position] for position in positions]

    def __len__(self) -> int:
        return len(self._indices)

    def sample(self, index: int, draw: Draw) -> Batch:
        sample = self._dataset.sample(self._indices[index], draw)
        clock = {"timestep": torch.tensor([0]), "num_timesteps": torch.tensor([self.spec.num_timesteps])}
        sample = replace(
            sample,
            conditions=clock | sample.conditions,
            grid=sample.grid or self.spec.grid,
            search=self._imposed or sample.search or self._search,
            space=self.spec.search_space,
            index=torch.tensor([index]),
            seeds=torch.tensor([draw.seed("batch")]),
        )
        for transform in self._transforms:
            sample = transform(sample, draw)
        return sample if sample.search is None else connect(sample, self._graphs)


def _with_noise(size: float, sample: Batch, draw: Draw) -> Batch:
    generator = draw.generator("input noise")

    def disturbed(points: Points) -> Points:
        if points.values is None:
            return points
        return replace(points, values=points.values + size * torch.randn(points.values.shape, generator=generator))

    inputs = disturbed(sample.inputs)
    return replace(
        sample, inputs=inputs, queries=inputs if sample.queries is sample.inputs else disturbed(sample.queries)
    )
