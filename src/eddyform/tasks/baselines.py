"""What an engineer would do with the same steady cases and no network: take the nearest, or fit the parameters."""

import logging
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.wall_units import ANCHORS
from eddyform.core.seeding import WHOLE_DRAW, derive_generator
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.declaring import evenly
from eddyform.geometry.nearest import nearest
from eddyform.geometry.points import Points
from eddyform.layers.regression import ModalRegression
from eddyform.models.pod import PodModel, parameter_rows, varying_parameters
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, natural_units, targets_of, true_quantities

logger = logging.getLogger(__name__)

NEAREST_CASE, REGRESSION = "nearest_case", "regression"

_MOST_CASES = 1000
_MOST_POINTS_HELD, _MOST_POINTS_READ = 20_000_000, 200_000_000  # of all cases together
_PROBES = 256
_CPU = torch.device("cpu")


def whole_cases(training: Dataset) -> list[Batch]:
    """As many of the cases as can be held at once."""
    return [training.sample(index, WHOLE_DRAW) for index in _affordable(training, _MOST_POINTS_HELD, "POD")]


def _affordable(training: Dataset, most_points: int, user: str) -> list[int]:
    """The indices of the cases to take, spread over them all. ``user`` is who takes them."""
    first = training.sample(0, WHOLE_DRAW)
    points = sum(len(each.pos) for each in (first.queries, *first.regions.values()))
    chosen = evenly(len(training), min(_MOST_CASES, max(most_points // points, 2)))
    if len(chosen) < len(training):
        logger.info(f"{user} takes {len(chosen)} of the {len(training)} training cases")
    return chosen


@dataclass
class _Survey:
    """Of M training cases.

    Attributes:
        traits: [1, ...] for each case: its parameters, its shape and its input fields.
        values: [1, columns] for each: its quantities in natural units, with NaN for those that are not known.
        sizes: The different numbers of points that they have on their regions.
    """

    indices: list[int]
    traits: list[list[Tensor]] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    sizes: set[tuple[int, ...]] = field(default_factory=set)


class SteadyBaselines:
    """Both are fitted to ``training`` when first asked, on the CPU, and work in the model's natural units."""

    def __init__(self, training: Dataset) -> None:
        self._training, self._spec = training, training.spec
        self._declared, self._parameters = Quantities(training.spec), varying_parameters(training.spec)

    def fields(self, batch: Batch) -> dict[str, dict[str, Tensor]]:
        """Each baseline's normalised prediction [N, C], by point set. A regression needs cases that share a mesh."""
        device, batch = batch.target.device, batch.to(_CPU)
        others = [
            self._training.sample(self._survey.indices[row], WHOLE_DRAW) for row in self._distances(batch).argmin(1)
        ]
        pairs = list(zip(others, batch.split(1), strict=True))
        regions = [name for name in targets_of(batch) if name != RESULTS]
        found = {NEAREST_CASE: {name: torch.cat([_carried(name, *pair) for pair in pairs]) for name in regions}}
        if self._modes is not None:
            found[REGRESSION] = self._modes(batch, is_baseline=True)
        return {name: {region: rows.to(device) for region, rows in own.items()} for name, own in found.items()}

    def quantities(self, batch: Batch) -> dict[str, Tensor]:
        """Each baseline's physical values [B, columns], on the CPU."""
        batch, values = batch.to(_CPU), torch.cat(self._survey.values)
        # For each column, the nearest of the cases that have it.
        distances = self._distances(batch)[:, :, None].where(values.isfinite(), torch.inf)
        found = {NEAREST_CASE: values.gather(0, distances.argmin(dim=1))}
        if self._parameters:
            rows = parameter_rows(batch, self._parameters)
            found[REGRESSION] = torch.cat([regression(rows) for regression in self._regressions], dim=1)
        return {name: own * self._units(batch) for name, own in found.items()}

    @cached_property
    def _survey(self) -> _Survey:
        survey = _Survey(_affordable(self._training, _MOST_POINTS_READ, "each baseline"))
        for index in survey.indices:
            case = self._training.sample(index, WHOLE_DRAW)
            survey.traits.append(self._traits(case))
            survey.sizes.add(tuple(map(len, targets_of(case).values())))
            if self._declared.columns:
                survey.values.append(true_quantities(self._declared, case) / self._units(case))
        return survey

    @cached_property
    def _modes(self) -> PodModel | None:
        if not self._parameters or len(self._survey.sizes) > 1:
            return None
        model = PodModel(spec=self._spec)
        model.fit(whole_cases(self._training))
        return model

    @cached_property
    def _regressions(self) -> list[ModalRegression]:
        parameters, regressions = torch.cat([traits[0] for traits in self._survey.traits]), []
        for values in torch.cat(self._survey.values).T:
            regressions.append(ModalRegression())
            regressions[-1].fit(parameters[values.isfinite()], values[values.isfinite(), None])
        return regressions

    @cached_property
    def _probes(self) -> tuple[Points, Points]:
        """Where the shapes are compared, and where the input fields are: some points of a few training cases."""
        cases = [self._training.sample(index, WHOLE_DRAW) for index in evenly(len(self._training), 4)]

        def some(pos: Tensor) -> Points:
            pos = pos[torch.randperm(len(pos), generator=derive_generator("probes"))[:_PROBES]]
            return Points(pos, None, (len(pos),))

        return some(torch.cat([_outline(case).pos for case in cases])), some(cases[0].queries.pos)

    def _traits(self, case: Batch) -> list[Tensor]:
        """[1, ...] each: the parameters, the distance of each probe from the shape, and the inputs at the probes."""
        (of_shape, of_fields), outline = self._probes, _outline(case)
        distances = (outline.pos[nearest(outline, of_shape, 1)[:, 0]] - of_shape.pos).norm(dim=1)
        traits = [parameter_rows(case, self._parameters), distances[None] / float(of_shape.pos.std(dim=0).max() + 1e-9)]
        if case.queries.features is not None:
            traits.append(case.queries.features[nearest(case.queries, of_fields, 1)[:, 0]].reshape(1, -1))
        return traits

    def _distances(self, batch: Batch) -> Tensor:
        """[B, M] squared. The shape, and the input fields, each count as much as all parameters together."""
        own = [torch.cat(each) for each in zip(*map(self._traits, batch.split(1)), strict=True)]
        known = [torch.cat(each) for each in zip(*self._survey.traits, strict=True)]
        distances = torch.zeros(len(batch), len(self._survey.indices))
        for mine, theirs in zip(own, known, strict=True):
            # What differs by no more than rounding has no say.
            if theirs.numel() and (variances := theirs.var(dim=0, correction=0)).mean() > 1e-8:
                distances += torch.cdist(mine.double(), theirs.double()).square() / variances.sum()
        return distances

    def _units(self, batch: Batch) -> Tensor:
        """[B, columns]"""
        return natural_units(self._declared, batch, list(self._declared.columns))


def _outline(case: Batch) -> Points:
    return case.regions.get(ANCHORS, case.queries)


def _carried(region: str, other: Batch, case: Batch) -> Tensor:
    """The target of the ``other`` case at the points of ``case``: point for point if one is the other deformed."""
    theirs, own, values = other.points(region), case.points(region), targets_of(other)[region]
    if theirs.sizes == own.sizes and (theirs.pos - own.pos).norm() < 0.25 * (own.pos - own.pos.mean(dim=0)).norm():
        return values
    return values[nearest(theirs, own, 1)[:, 0]]
