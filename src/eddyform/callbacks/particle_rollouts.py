"""Rollouts of particles. Each score is logged beside what keeping the first velocity would get."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddyform.callbacks.pictures import Pictures
from eddyform.callbacks.rollout import MODEL, Curves, Rollout, RolloutSpeed, Scene, Watcher, horizons_within
from eddyform.callbacks.rollout_files import Pixels, Recording
from eddyform.core.errors import SettingError
from eddyform.core.schema import NonNegativeInt, PositiveInt
from eddyform.core.transfer import on_device_of
from eddyform.engine.callback import Rows
from eddyform.engine.context import Context, Outline
from eddyform.fields.particles import TYPES, is_wall
from eddyform.metrics.fields import kinetic_energy, position_error, sinkhorn_divergence
from eddyform.store.metric_log import Declared, Direction
from eddyform.tasks.rollout import RolloutSettings

logger = logging.getLogger(__name__)

BASELINE = "constant_velocity"
_HORIZONS = (1, 2, 5, 10, 20, 50, 100)


def _scores(scene: Scene, score: Callable[[int, Tensor, Tensor], Rows]) -> Curves:
    """Return a watcher that scores the model, and particles that keep their first velocity."""

    def coasted(step: int) -> Tensor:
        spec, truth = scene.spec, scene.truth(step)
        travelled = (step + 1) * spec.normalizer.decode(scene.first_frame) / on_device_of(truth, spec.space.scale)
        frame = torch.cat([scene.first_frame, spec.space.wrap(scene.batch.inputs.pos + travelled)], dim=1)
        return torch.where(is_wall(scene.batch.inputs.fields[TYPES])[:, None], truth, frame)

    return Curves(scene, score, BASELINE, coasted)


class _ParticleRollout(Rollout):
    for_particles, baseline = True, BASELINE

    @property
    def suffix(self) -> str:
        """The suffix without the mode of the rollout, which these keys state elsewhere."""
        return super(Rollout, self).suffix

    def _log(self, ctx: Context, scores: Mapping[str, Mapping[str, float]], shown: str, words: str) -> None:
        """Log the scores of the model and the baseline, and print the score ``shown``, which ``words`` describe."""
        self.log_with_baseline(ctx, scores[MODEL], scores[BASELINE])
        model, baseline = scores[MODEL][shown], scores[BASELINE][shown]
        logger.info(f"rollouts on {self.dataset_title}: {words} {model:.4g} (constant velocity {baseline:.4g})")


@dataclass(frozen=True, kw_only=True)
class Saving:
    save_rollout: bool = False


@dataclass(frozen=True, kw_only=True)
class Advecting(Saving):
    full_rollout: bool = True


class VelocityRollout(_ParticleRollout):
    """A latent rollout in large steps, decoded where the particles truly are. It scores the two velocities of each
    step, physical and per frame, as `ekin/<dataset>/<predicted|target|mse|vel_error|vel_error_relative>`.

    ``rollout: {save_rollout: true}`` writes each trajectory to `rollout/`.
    """

    _SCORES: Mapping[str, Direction | None] = {"predicted": None, "target": None} | dict.fromkeys(
        ("mse", "vel_error", "vel_error_relative"), "min"
    )

    def __init__(
        self,
        *,
        dataset_key: str,
        rollout_steps: PositiveInt | None = None,
        rollout: Saving | None = None,
    ) -> None:
        settings = RolloutSettings(mode="latent", teacher_forcing=True)
        super().__init__(dataset_key=dataset_key, rollout_steps=rollout_steps, rollout=settings)
        self._save = (rollout or Saving()).save_rollout

    def keys(self, outline: Outline) -> Declared:
        scores = {f"ekin/{self.dataset_key}/{name}": direction for name, direction in self._SCORES.items()}
        return self.declare_with_baseline(scores)

    def check(self, ctx: Context) -> None:
        if ctx.spec.motion and ctx.spec.motion.predicts != "velocities":
            raise SettingError("kind", "is for target: velocities. Use particle_rollout_callback.")
        super().check(ctx)
        steps, motion = self.steps(ctx.datasets[self.dataset_key].spec), ctx.spec.motion
        if motion and steps < motion.stride:
            raise SettingError("dataset_key", f"a rollout of {steps} frames has no room for a step of {motion.stride}.")

    def watchers(self, ctx: Context, scene: Scene) -> Sequence[Watcher]:
        spec, points, motion = scene.spec, scene.batch.inputs, ctx.spec.motion
        assert motion is not None
        stride, moves = motion.stride, ~is_wall(scene.batch.inputs.fields[TYPES])

        def score(step: int, frame: Tensor, truth: Tensor) -> Rows:
            if step % stride < stride - 2 or step >= scene.steps // stride * stride:
                return {}
            predicted = spec.normalizer.decode(frame[:, : spec.ndim].double())
            true = spec.normalizer.decode(truth[:, : spec.ndim].double())
            energy, true_energy = kinetic_energy(predicted, points, motion), kinetic_energy(true, points, motion)
            error, speed = (predicted - true).norm(dim=1).nan_to_num(torch.inf, torch.inf), true.norm(dim=1)
            moving = points.sum_per_sample(moves).clamp(min=1)
            return {
                "predicted": energy,
                "target": true_energy,
                "mse": (energy - true_energy) ** 2,
                "vel_error": points.sum_per_sample(error) / moving,
                "vel_error_relative": points.sum_per_sample(torch.where(speed > 0, error / speed, 0)) / moving,
            }

        return [_scores(scene, score), *([Recording(ctx, scene, f"{self.file_stem}_guided")] if self._save else [])]

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        super().report(ctx, means)
        key = f"ekin/{self.dataset_key}"
        scores = {
            who: {f"{key}/{name}": float(means[f"{who}/{name}"].mean()) for name in self._SCORES}
            for who in (MODEL, BASELINE)
        }
        self._log(ctx, scores, f"{key}/vel_error", "velocity error")


class AdvectedRollout(_ParticleRollout):
    """Moves the particles by the model's own predictions, and scores them as LagrangeBench does.

    Under `delta/<dataset>/<full_rollout|latent_rollout>/` it logs `0to<n>/overall/mse`, the position error over the
    first n steps; `ekin/mse`; and `sinkhorn`, of every ``sinkhorn_stride``-th frame, or not at all for 0.
    ``rollout`` takes ``full_rollout: false`` to stay in the tokens, and ``save_rollout``. The first
    ``num_gifs`` trajectories are filmed.
    """

    def __init__(
        self,
        *,
        dataset_key: str,
        rollout_steps: PositiveInt | None = None,
        rollout: Advecting | None = None,
        sinkhorn_stride: NonNegativeInt = 10,
        num_gifs: NonNegativeInt = 0,
        resolution: Pixels = 300,
        duration_per_frame: PositiveInt = 80,
    ) -> None:
        options = rollout or Advecting()
        settings = RolloutSettings(mode="autoregressive" if options.full_rollout else "latent")
        super().__init__(dataset_key=dataset_key, rollout_steps=rollout_steps, rollout=settings)
        self._way = "full_rollout" if options.full_rollout else "latent_rollout"
        self._prefix = f"delta/{dataset_key}/{self._way}"
        self._save, self._sinkhorn_stride = options.save_rollout, sinkhorn_stride
        self._pictures = Pictures(num_gifs, resolution, duration_per_frame)

    @property
    def file_stem(self) -> str:
        return f"{super().file_stem}_{self._way}"

    def keys(self, outline: Outline) -> Declared:
        spec = outline.specs.get(self.dataset_key)
        names = [f"0to{n}/overall/mse" for n in (horizons_within(_HORIZONS, self.steps(spec)) if spec else ["*"])]
        names += ["ekin/mse", "sinkhorn"] if self._sinkhorn_stride else ["ekin/mse"]
        return self.declare_with_baseline({f"{self._prefix}/{name}": "min" for name in names})

    def watchers(self, ctx: Context, scene: Scene) -> Sequence[Watcher]:
        spec, points, every = scene.spec, scene.batch.inputs, min(self._sinkhorn_stride, scene.steps)

        def score(step: int, frame: Tensor, truth: Tensor) -> Rows:
            assert spec.motion is not None
            (velocity, pos), (true_velocity, true_pos) = frame.chunk(2, dim=1), truth.chunk(2, dim=1)
            energy = kinetic_energy(spec.normalizer.decode(velocity), points, spec.motion)
            true_energy = kinetic_energy(spec.normalizer.decode(true_velocity), points, spec.motion)
            rows = {"mse": position_error(pos, true_pos, points, spec.space), "ekin/mse": (energy - true_energy) ** 2}
            if every and (step + 1) % every == 0:
                rows["sinkhorn"] = sinkhorn_divergence(pos, true_pos, points, spec.space)
            return rows

        files = [Recording(ctx, scene, self.file_stem)] if self._save else []
        return [_scores(scene, score), *files, *self._pictures.watchers(ctx, scene, self.file_stem, ())]

    def report(self, ctx: Context, means: Mapping[str, Tensor]) -> None:
        super().report(ctx, means)
        steps, scores = len(means[f"{MODEL}/mse"]), {}
        for who in (MODEL, BASELINE):
            named = {f"0to{n}/overall/mse": means[f"{who}/mse"][:n].mean() for n in horizons_within(_HORIZONS, steps)}
            named |= {n: means[f"{who}/{n}"].mean() for n in ("ekin/mse", "sinkhorn") if f"{who}/{n}" in means}
            scores[who] = {f"{self._prefix}/{name}": float(value) for name, value in named.items()}
        words = f"squared position error over {steps} steps of a {self._way.replace('_', ' ')}"
        self._log(ctx, scores, f"{self._prefix}/0to{steps}/overall/mse", words)
        self._pictures.publish(ctx)
        self.write_curves(ctx, means, {"position MSE": "mse"})


class VelocityRolloutSpeed(RolloutSpeed):
    """Logs `profiling/rollout_seconds/<dataset>/latent` for the latent rollout of particles in large steps."""

    for_particles = True

    def __init__(self, *, dataset_key: str, rollout_steps: PositiveInt | None = None) -> None:
        settings = RolloutSettings(mode="latent", teacher_forcing=True)
        super().__init__(dataset_key=dataset_key, rollout_steps=rollout_steps, rollout=settings)
