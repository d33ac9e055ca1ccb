"""Evaluations of single predictions."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from eddyform.callbacks.online import matching_outputs
from eddyform.callbacks.pictures import Film, Pictures, draw_still
from eddyform.callbacks.window import Windowed
from eddyform.core.errors import SettingError, TrainingError
from eddyform.core.schema import NonNegativeInt
from eddyform.data.batch import Batch
from eddyform.engine.callback import Evaluation, Rows
from eddyform.engine.context import Context, Outline
from eddyform.metrics.fields import ERRORS, field_errors, named_errors
from eddyform.store.metric_log import Declared, Direction
from eddyform.store.tensor_file import write_tensors

logger = logging.getLogger(__name__)


class _OneStep(Evaluation):
    def __init__(self, dataset_key: str, forward_kwargs: Mapping[str, Any] | None) -> None:
        super().__init__(dataset_key=dataset_key)
        if forward_kwargs:
            raise SettingError("forward_kwargs", "no objective takes any. Set its options on the trainer instead.")
        self._kept: dict[int, dict[str, Tensor]] = {}

    def check(self, ctx: Context) -> None:
        if (spec := ctx.datasets[self.dataset_key].spec).trajectories:
            message = f"'{self.dataset_key}' holds whole trajectories. Use one with {spec.single_steps}."
            raise SettingError("dataset_key", message)

    def begin(self, ctx: Context) -> None:
        self._kept = {}

    def _predict(self, ctx: Context, batch: Batch) -> Tensor:
        prediction = ctx.objective.forward(ctx.model, batch, ctx.clock).prediction
        if prediction is None:
            objective = type(ctx.objective).__name__
            raise TrainingError(f"{self.name} needs Output.prediction, which {objective} leaves empty.")
        return prediction.float()

    def _gather(self, ctx: Context) -> dict[str, list[Tensor]]:
        """What was kept of each sample on all ranks, in the order of the dataset."""
        samples = {index: kept for rank in ctx.world.gather_objects(self._kept) for index, kept in rank.items()}
        self._kept = {}
        return {name: [samples[index][name] for index in sorted(samples)] for name in samples[0]}

    def _write(self, ctx: Context, folder: str, contents: dict[str, Any]) -> None:
        name = f"{self.dataset_key}{self.suffix}_{ctx.clock.tag}.th".replace("/", "_")
        ctx.world.on_main(lambda: write_tensors({ctx.store.file(folder, name): contents}))


class OfflineLoss(_OneStep):
    """Logs `loss/<dataset>/<term>`, the mean of the samples' means, beside `baseline/<dataset>/<name>`.

    `lossdiff/<dataset>/<term>` is that minus the training loss of the same interval. ``output_patterns_to_log`` adds
    further outputs of the objective as `<key>/<dataset>`. ``save_losses`` writes each sample's losses to `losses/`.
    """

    def __init__(
        self,
        *,
        dataset_key: str,
        output_patterns_to_log: Sequence[str] | None = None,
        forward_kwargs: Mapping[str, Any] | None = None,
        save_losses: bool = False,
    ) -> None:
        super().__init__(dataset_key, forward_kwargs)
        self._patterns, self._save = output_patterns_to_log or (), save_losses
        self._online = Windowed()

    def keys(self, outline: Outline) -> Declared:
        key, terms = self.dataset_key, ("total", *outline.terms)
        outputs = matching_outputs("output_patterns_to_log", self._patterns, outline.info_keys)
        keys: dict[str, Direction | None] = {f"loss/{key}/{term}{self.suffix}": "min" for term in terms}
        keys |= {f"lossdiff/{key}/{term}{self.suffix}": None for term in terms}
        keys |= {f"baseline/{key}/{name}": None for name in outline.baselines}
        return keys | {f"{output}/{key}{self.suffix}": None for output in outputs}

    def after_update(self, ctx: Context) -> None:
        self._online.after_update(ctx)

    def evaluate(self, ctx: Context, batch: Batch) -> Rows:
        outputs = matching_outputs("output_patterns_to_log", self._patterns, ctx.objective.info_keys)
        # An output is one number per batch, so it is independent of the batching only for batches of one.
        results = [
            ctx.objective.forward(ctx.model, part, ctx.clock) for part in batch.split(1 if outputs else len(batch))
        ]
        rows = {f"output/{key}": torch.stack([result.info[key] for result in results]) for key in outputs}
        rows |= {f"baseline/{name}": values for name, values in ctx.objective.baselines(batch).items()}
        losses = {}
        for term, counts in ctx.objective.counts(batch).items():
            counts = counts.cpu()
            sums = torch.cat([result.sums[term] for result in results]).float().reshape(len(batch), -1)
            losses[term] = sums.sum(dim=1).cpu() / counts.clamp(min=1)
            rows |= {f"loss/{term}": losses[term], f"applies/{term}": counts > 0}
        if self._save:
            losses["total"] = torch.stack(
                [weight * losses[term] for term, weight in ctx.objective.weights.items()]
            ).sum(0)
            for row, index in enumerate(batch.index.tolist()):
                self._kept[index] = {term: values[row].clone() for term, values in losses.items()}
        return rows

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        key, weights, online = self.dataset_key, ctx.objective.weights, self._online.take_means()
        # A sample for which a term is masked does not count towards that term.
        losses = {term: float(means[f"loss/{term}"] / means[f"applies/{term}"].clamp(min=1e-300)) for term in weights}
        losses["total"] = sum(weight * losses[term] for term, weight in weights.items())
        for term, loss in losses.items():
            ctx.log.add(f"loss/{key}/{term}{self.suffix}", loss)
            if term in online:
                ctx.log.add(f"lossdiff/{key}/{term}{self.suffix}", loss - online[term])
        line = f"loss/{key}/total{self.suffix}: {losses['total']:.5g}"
        if len(weights) > 1:  # a baseline is scored on the first term alone
            line += f"  {(first := next(iter(weights)))}: {losses[first]:.5g}"
        for row, mean in means.items():
            group, _, name = row.partition("/")
            if group == "baseline":
                ctx.log.add(f"baseline/{key}/{name}", float(mean))
                line += f" ({name} {float(mean):.5g})"
            elif group == "output":
                ctx.log.add(f"{name}/{key}{self.suffix}", float(mean))
        logger.info(line)
        if self._save:
            self._write(ctx, "losses", {term: torch.stack(values) for term, values in self._gather(ctx).items()})

    def state_dict(self) -> dict[str, Any]:
        return self._online.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._online.load_state_dict(state)


class OfflinePred(_OneStep):
    """Writes `pred/<dataset>_<tag>.th` with a `prediction`, a `target` and `positions` for each sample, in order.

    The values are normalised, and `normalizer` says how.
    """

    def __init__(self, *, dataset_key: str, forward_kwargs: Mapping[str, Any] | None = None) -> None:
        super().__init__(dataset_key, forward_kwargs)

    def evaluate(self, ctx: Context, batch: Batch) -> Rows:
        tensors = {"prediction": self._predict(ctx, batch), "target": batch.target, "positions": batch.queries.pos}
        for name, tensor in tensors.items():
            for index, rows in zip(batch.index.tolist(), tensor.cpu().split(list(batch.queries.sizes)), strict=True):
                self._kept.setdefault(index, {})[name] = rows.clone()
        return {}

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        self._write(ctx, "pred", self._gather(ctx) | ctx.datasets[self.dataset_key].spec.units())


class OfflineError(_OneStep):
    """Logs `error/<dataset>/<mse|mae|relative_l2|vrmse>/<field or overall>` in physical units, each per sample and
    then averaged. For the first ``num_pictures`` samples it draws truth, prediction and error to `pictures/`.
    """

    def __init__(self, *, dataset_key: str, num_pictures: NonNegativeInt = 1) -> None:
        super().__init__(dataset_key, None)
        self._num_pictures, self._pictures = num_pictures, Pictures(Film(resolution=300, milliseconds=0), num_pictures)

    def keys(self, outline: Outline) -> Declared:
        fields = ("overall", *outline.fields_of(self.dataset_key))
        return {f"error/{self.dataset_key}/{name}/{field}{self.suffix}": "min" for name in ERRORS for field in fields}

    def check(self, ctx: Context) -> None:
        super().check(ctx)
        if ctx.spec.motion is not None:
            raise SettingError("kind", "is for fields on a mesh. Use offline_lagrangian_rollout_mesh_loss_callback.")

    def evaluate(self, ctx: Context, batch: Batch) -> Rows:
        spec, sizes = ctx.datasets[self.dataset_key].spec, list(batch.queries.sizes)
        prediction, truth = (spec.normalizer.decode(v.double()) for v in (self._predict(ctx, batch), batch.target))
        parts = (each.split(sizes) for each in (spec.locate(batch.queries.pos), truth, prediction))
        for index, pos, true, own in zip(batch.index.tolist(), *parts, strict=True):
            if index < self._num_pictures:
                stem = f"{self.dataset_key}{self.suffix}".replace("/", "_")
                draw_still(pos, true, own, spec.fields, self._pictures.namer(ctx, stem, index, "pictures"))
        return field_errors(prediction, truth, batch.queries, offsets=spec.normalizer.mean)

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        for name, value in named_errors(means, ctx.datasets[self.dataset_key].spec.fields).items():
            ctx.log.add(key := f"error/{self.dataset_key}/{name}{self.suffix}", value)
            if name == "relative_l2/overall":
                logger.info(f"{key}: {value:.4g}")
        self._pictures.publish(ctx)
