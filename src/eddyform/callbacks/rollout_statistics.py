"""Scores of a rollout that do not reward blur: what it does on average, beside what the truth does."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import torch
from torch import Tensor

from eddyform.batch.boundaries import BOUNDARY, PATCH
from eddyform.batch.natural_units import parameters_of
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import WALL_VECTORS
from eddyform.callbacks.rollout import Rollout, Scene, Watcher
from eddyform.core.schema import Rate
from eddyform.core.transfer import on_device_of
from eddyform.engine.callback import Rows
from eddyform.engine.context import Context, Outline
from eddyform.fields.formula import computed
from eddyform.files.atomic import write_table
from eddyform.geometry.search.nearest import nearest
from eddyform.metrics.fields import key_of, named_by_field
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import Force, pressure_among
from eddyform.store.metric_log import Declared, Direction

logger = logging.getLogger(__name__)

_PROBES, _FEWEST_STEPS = 256, 8
_ROUNDING = 1e-6  # of a field's deviation in training
_FIELD_SCORES, _FORCE_SCORES = ("time_mean", "fluctuation"), ("mean", "fluctuation", "over_time")
_NEEDS_FEW_STEPS = re.compile(r"^time_mean/|/(mean|over_time)$")
_PRINTED = {"time_mean/overall": "mean in time", "fluctuation/overall": "fluctuation", "frequency": "frequency"}
_PADDING = 16  # times as many frequencies are tried as there are steps
_FEWEST_CYCLES = 2


def _loaded_walls(spec: DataSpec) -> list[str]:
    has_pressure = pressure_among(spec.fields) is not None
    return [name for name, patch in spec.boundaries.items() if patch.role == "wall" and has_pressure]


class _Fields:
    """Sums the prediction and the truth from the step ``first`` on, and keeps both at a few probes."""

    def __init__(self, scene: Scene, first: int) -> None:
        self._scene, self._first = scene, first
        points = scene.batch.inputs
        self._sums = scene.first_frame.new_zeros(2, 2, *scene.first_frame.shape, dtype=torch.float64)
        spans = pairwise(accumulate(points.sizes, initial=0))
        probes = [range(start, end, max((end - start) // _PROBES, 1)) for start, end in spans]
        self._probes = on_device_of(points.pos, [row for rows in probes for row in rows], torch.long)
        self._probe_counts = [len(rows) for rows in probes]
        self._probed: list[Tensor] = []

    def see(self, step: int, prediction: Tensor) -> None:
        if step < self._first:
            return
        both = torch.stack([prediction, self._scene.truth(step)]).double()
        self._sums += torch.stack([both, both.square()]) / (self._scene.steps - self._first)
        self._probed.append(both.index_select(1, self._probes))

    def rows(self) -> Rows:
        points, (means, squares) = self._scene.batch.inputs, self._sums
        fluctuations = (squares - means.square()).clamp(min=0).sqrt()

        def size(rows: Tensor) -> Tensor:
            return points.mean_per_sample(rows.square()).sqrt()

        # A mean has an arbitrary zero, so its error is held against how it varies from place to place.
        pattern = size(means[1] - points.mean_per_sample(means[1])[points.batch_index])
        errors = [size(predicted - true) for predicted, true in (means, fluctuations)]
        series = torch.stack(self._probed, dim=-1).split(self._probe_counts, dim=1)
        predicted = torch.stack([dominant_frequency(of_sample[0]) for of_sample in series])
        true = torch.stack([dominant_frequency(of_sample[1]) for of_sample in series])
        # A sample without a score counts as 0 here, and `has/` leaves it out of the mean.
        rows: Rows = {}
        rounding = _ROUNDING * (size(means[1]) + (self._scene.spec.normalizer.std is not None))
        for score, error, variation in zip(_FIELD_SCORES, errors, (pattern, size(fluctuations[1])), strict=True):
            varies = variation > rounding
            rows |= {score: relative(error, variation * varies), f"has/{score}": varies}
        oscillates = is_oscillation(true, len(self._probed)) & rows["has/fluctuation"].any(dim=1)
        return rows | {
            "frequency": relative(predicted - true, true * oscillates),
            "frequencies": torch.stack([predicted, true], dim=1) * oscillates[:, None],
            "has/frequency": oscillates,
        }


class _Forces:
    """Scores the force of the pressure beside each wall, and writes each sample's forces to one of the ``files``."""

    def __init__(self, scene: Scene, first: int, files: Sequence[Path]) -> None:
        self._scene, self._first, self._files = scene, first, files
        spec = scene.spec
        self._boundary = scene.batch.regions[BOUNDARY]
        self._beside = nearest(scene.batch.inputs, self._boundary, 1)[:, 0]
        self._pressure = spec.fields.index(pressure_among(spec.fields))
        patches = [list(spec.boundaries).index(name) for name in _loaded_walls(spec)]
        owners = torch.stack([self._boundary.fields[PATCH] == patch for patch in patches], dim=1)
        self._vectors = owners[..., None] * self._boundary.fields[WALL_VECTORS][:, None].double()
        self._forces: list[Tensor] = []
        self._levels: list[Tensor] = []

    def see(self, step: int, prediction: Tensor) -> None:
        self._forces.append(torch.stack([self._force(frame) for frame in (prediction, self._scene.truth(step))], dim=1))
        true_pressure = self._scene.physical(self._scene.truth(step))[:, self._pressure]
        self._levels.append(self._scene.batch.inputs.mean_per_sample(true_pressure))

    def _force(self, frame: Tensor) -> Tensor:
        """Return the force [B, walls, D] of one frame."""
        pressure = self._scene.physical(frame)[self._beside, self._pressure]
        return -self._boundary.sum_per_sample(pressure[:, None, None] * self._vectors)

    def rows(self) -> Rows:
        """Each error is over the size of the whole true force, since a lift may well be zero on average.

        That size is without the force of the frame's mean pressure, which only an open wall feels.
        """
        forces = torch.stack(self._forces, dim=-1)
        self._write_tables(forces)
        predicted, true = forces[..., self._first :].unbind(dim=1)
        levels = torch.stack(self._levels[self._first :], dim=1)[:, None, None]
        of_levels = -self._boundary.sum_per_sample(self._vectors)[..., None] * levels
        size = (true - of_levels).square().sum(dim=2, keepdim=True).mean(dim=3).sqrt()
        return {
            "force/mean": relative(predicted.mean(dim=3) - true.mean(dim=3), size),
            "force/fluctuation": relative(predicted.std(dim=3, correction=0) - true.std(dim=3, correction=0), size),
            "force/over_time": relative((predicted - true).square().mean(dim=3).sqrt(), size),
        }

    def _write_tables(self, forces: Tensor) -> None:
        """Write ``forces`` [B, 2, walls, D, T], above the reference pressure of the force declared on each wall."""
        spec = self._scene.spec
        columns = [f"{wall}/force_{axis}" for wall in _loaded_walls(spec) for axis in "xyz"[: spec.ndim]]
        header = ["step", *columns, *(f"true/{name}" for name in columns)]
        references = self._declared("reference_pressure", 0)[..., None]
        of_references = -self._boundary.sum_per_sample(self._vectors) * references
        densities = self._declared("density", 1)[:, None, :, None, None]
        tables = (densities * (forces - of_references[:, None, ..., None])).flatten(1, 3).mT
        for file, table in zip(self._files, tables.tolist(), strict=True):
            write_table(file, [header, *([step, *values] for step, values in enumerate(table, start=1))])

    def _declared(self, key: str, default: float) -> Tensor:
        """Return [B, walls] one key of the force that is declared on each wall."""
        spec, batch = self._scene.spec, self._scene.batch
        forces = [force for force in Quantities(spec).of_fields.values() if isinstance(force, Force)]
        stated = {force.region: getattr(force, key) for force in forces}
        parameters, like = parameters_of(spec, batch), self._vectors.new_ones(len(batch))
        values = [computed(stated.get(wall) or default, parameters, like) for wall in _loaded_walls(spec)]
        return torch.stack(values, dim=1)


@dataclass(kw_only=True, eq=False)
class RolloutStatistics(Rollout):
    """Logs `statistics/<dataset>/...`: relative errors of each field's mean and fluctuation in time, of the dominant
    frequency, and with `geometry` of the pressure's force on each wall, which it also writes to `curves/`.

    The share ``settling`` of the steps, at their beginning, is left out.
    """

    settling: Rate = 0.5

    def keys(self, outline: Outline) -> Declared:
        spec = outline.specs.get(self.dataset_key)
        fields = ("overall", *map(key_of, outline.fields_of(self.dataset_key)))
        names = ["frequency", *(f"{score}/{field}" for score in _FIELD_SCORES for field in fields)]
        for wall in ["*"] if spec is None else _loaded_walls(spec):
            axes = "xyz"[: spec.ndim if spec else 3]
            names += [f"{wall}/force_{axis}/{score}" for axis in axes for score in _FORCE_SCORES]
        keys: dict[str, Direction | None] = {self._key(name): "min" for name in names}
        return keys | {self._key(f"frequency/{who}"): None for who in ("predicted", "true")}

    def watchers(self, ctx: Context, scene: Scene) -> Sequence[Watcher]:
        first = self._first_scored_step(scene.steps)
        if not _loaded_walls(scene.spec):
            return [_Fields(scene, first)]
        names = [f"{self.file_stem}_sample{index}_forces.csv" for index in scene.batch.index.tolist()]
        return [_Fields(scene, first), _Forces(scene, first, [ctx.store.file("curves", name) for name in names])]

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        super().report(ctx, means)
        spec = ctx.datasets[self.dataset_key].spec
        scores: dict[str, float] = {}
        if share := float(means["has/frequency"]):
            predicted, true = (means["frequencies"] / share / (spec.time_step or 1)).tolist()
            error = float(means["frequency"]) / share
            scores |= {"frequency": error, "frequency/predicted": predicted, "frequency/true": true}
        for score in _FIELD_SCORES:
            scores |= named_by_field(score, means[score], means[f"has/{score}"], spec.fields)
        for place, wall in enumerate(_loaded_walls(spec)):
            for score in _FORCE_SCORES:
                errors = zip("xyz", means[f"force/{score}"][place].tolist(), strict=False)
                scores |= {f"{wall}/force_{axis}/{score}": error for axis, error in errors}
        steps = self.steps(spec)
        if (scored := steps - self._first_scored_step(steps)) < _FEWEST_STEPS:
            logger.info(f"{self.dataset_key}: {scored} steps are too few for a fluctuation or a frequency")
            scores = {name: value for name, value in scores.items() if _NEEDS_FEW_STEPS.search(name)}
        for name, value in scores.items():
            ctx.log.add(self._key(name), value)
        if shown := [f"{words} {scores[name]:.3g}" for name, words in _PRINTED.items() if name in scores]:
            logger.info(f"relative errors of the rollouts' statistics on {self.dataset_title}: {', '.join(shown)}")

    def _first_scored_step(self, steps: int) -> int:
        return min(int(self.settling * steps), steps - 1)

    def _key(self, name: str) -> str:
        return f"statistics/{self.dataset_key}/{name}{self.suffix}"


def dominant_frequency(signals: Tensor) -> Tensor:
    """Return the frequency, in cycles a step, at which the ``signals`` [..., T] together have the most power.

    Their drift is taken out, and what has under two cycles in them is passed over. Without any power it is 0.
    """
    steps = signals.shape[-1]
    signals = signals.double().reshape(-1, steps).nan_to_num(0, 0, 0)
    signals = signals - signals.mean(dim=1, keepdim=True)
    ramp = torch.linspace(-1, 1, steps, dtype=signals.dtype, device=signals.device)
    signals = signals - (signals @ ramp)[:, None] * ramp / ramp.square().sum()
    window = torch.hann_window(steps + 2, periodic=False, dtype=signals.dtype, device=signals.device)[1:-1]
    power = torch.fft.rfft(signals * window, n=_PADDING * steps).abs().square().sum(dim=0)
    frequencies = torch.fft.rfftfreq(_PADDING * steps, dtype=signals.dtype, device=signals.device)
    return frequencies[(power * (frequencies >= _FEWEST_CYCLES / steps)).argmax()]


def is_oscillation(frequency: Tensor, steps: int) -> Tensor:
    """Return whether a ``dominant_frequency`` is a peak. A signal that only settles has the lowest that is tried."""
    return frequency * steps > _FEWEST_CYCLES + 1.5 / _PADDING


def relative(error: Tensor, size: Tensor) -> Tensor:
    """Return |error| / size, which is infinite for an error that is not finite, and 0 where ``size`` is 0."""
    return torch.where(size > 0, error.abs() / size, 0).nan_to_num(torch.inf, torch.inf)
