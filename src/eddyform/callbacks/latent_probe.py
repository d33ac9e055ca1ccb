"""What the encoder's tokens know about their case, and how little they depend on the mesh they were sampled from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from eddyform.batch.batch import Batch
from eddyform.batch.collating import collate
from eddyform.core.errors import SettingError, suggest
from eddyform.core.limits import MOST_WIDTH
from eddyform.core.schema import Bounds, PositiveFloat, PositiveInt
from eddyform.core.seeding import Draw
from eddyform.engine.callback import Evaluation, Rows
from eddyform.engine.context import Context, Outline
from eddyform.models.contract import LatentModel
from eddyform.store.metric_log import Declared
from eddyform.tasks.rollout import with_history

AtLeastTwo = Annotated[int, Bounds(at_least=2, at_most=MOST_WIDTH)]
_CHUNK = 1024


@dataclass(kw_only=True, eq=False)
class LatentProbe(Evaluation):
    """Logs `probe/<dataset>/` `knn_accuracy`, `invariance`, `relative_invariance` and `agreement` of pooled tokens.

    The class of a sample is its value of ``label_key``, or that value's quantile among ``num_classes``. Its ``k``
    nearest other samples vote. The ``num_views`` views of a sample are fresh draws of its points and supernodes.
    """

    dataset_key: str
    label_key: str = "velocity"
    num_classes: AtLeastTwo | None = None
    num_views: AtLeastTwo = 2
    k: PositiveInt = 10
    temperature: PositiveFloat = 0.07

    def keys(self, outline: Outline) -> Declared:
        names = ("knn_accuracy", "invariance", "relative_invariance", "agreement")
        return {f"probe/{self.dataset_key}/{name}{self.suffix}": "max" for name in names}

    def check(self, ctx: Context) -> None:
        dataset = ctx.datasets[self.dataset_key]
        if not isinstance(ctx.model, LatentModel):
            raise SettingError("kind", "needs a model with an encoder, such as upt_model.")
        labels = ("timestep", *dataset.spec.parameters)
        if self.label_key not in labels:
            raise SettingError("label_key", f"the dataset has no such parameter. {suggest(self.label_key, labels)}")
        if len(dataset) < 2:
            raise SettingError("dataset_key", f"'{self.dataset_key}' has one sample, which has no neighbours.")

    def begin(self, ctx: Context) -> None:
        self._kept: dict[int, tuple[Tensor, float]] = {}

    def evaluate(self, ctx: Context, batch: Batch) -> Rows:
        model, dataset, indices = ctx.model, ctx.datasets[self.dataset_key], batch.index.tolist()
        assert isinstance(model, LatentModel)
        pooled = []
        for number in range(self.num_views):
            view = batch
            if number > 0:
                view = collate([dataset.sample(index, Draw(0, "view", number, index)) for index in indices])
                view = view.to(ctx.world.device)
            if dataset.spec.trajectories:
                view = with_history(view, ctx.spec)
            pooled.append(model.encode(view, model.condition(view)).float().flatten(1, -2).mean(dim=1))
        latents, labels = torch.stack(pooled, dim=1).cpu(), batch.conditions[self.label_key].tolist()
        self._kept |= {index: (latents[row].clone(), labels[row]) for row, index in enumerate(indices)}
        return {}

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        samples = ctx.merged_over_ranks(self._kept).values()
        latents = torch.stack([latent for latent, _ in samples])
        labels = torch.tensor([label for _, label in samples], dtype=torch.float64)
        if self.num_classes is not None:
            shares = torch.linspace(0, 1, self.num_classes + 1).double()[1:-1]
            labels = torch.bucketize(labels, labels.quantile(shares))
        _, classes = labels.unique(return_inverse=True)
        for name, value in probe_scores(latents, classes, self.k, self.temperature).items():
            ctx.log.add(f"probe/{self.dataset_key}/{name}{self.suffix}", value)


def neighbour_votes(queries: Tensor, references: Tensor, classes: Tensor, k: int, temperature: float) -> Tensor:
    """Return each class's share [N, classes] of the votes of the ``references``, whose ``classes`` are [N].

    ``queries`` and ``references`` are unit vectors [N, d]. Query i is a view of reference i, which does not vote on it.
    """
    shares = []
    for rows in torch.arange(len(queries)).split(_CHUNK):
        similarity = (queries[rows] @ references.T).scatter_(1, rows[:, None], -torch.inf)
        nearest, voters = similarity.topk(min(k, len(references) - 1), dim=1)
        votes = queries.new_zeros(len(rows), int(classes.max()) + 1)
        shares.append(votes.scatter_add_(1, classes[voters], (nearest / temperature).softmax(dim=1)))
    return torch.cat(shares)


def probe_scores(latents: Tensor, classes: Tensor, k: int, temperature: float) -> dict[str, float]:
    """Score ``latents`` [N, V, d], which are V >= 2 views of each of N >= 2 samples of the ``classes`` [N]."""
    latents = latents.double()
    first_view = latents[:, 0]
    standardised = (latents - first_view.mean(dim=0)) / first_view.std(dim=0).clamp(min=1e-12)
    views = rearrange(functional.normalize(standardised, dim=2), "n v d -> v n d")
    share, guess = neighbour_votes(views[0], views[0], classes, k, temperature).max(dim=1)
    second_share, second_guess = neighbour_votes(views[1], views[0], classes, k, temperature).max(dim=1)
    centres = functional.normalize(latents.mean(dim=1), dim=1)
    within = (functional.normalize(latents, dim=2) * centres[:, None]).sum(dim=2).mean()
    between = (centres.sum(dim=0).square().sum() - len(centres)) / (len(centres) * (len(centres) - 1))
    return {
        "knn_accuracy": float((guess == classes).double().mean()),
        "invariance": float(within),
        "relative_invariance": float(within / between),
        "agreement": float(((share * second_share).sqrt() * (guess == second_guess)).mean()),
    }
