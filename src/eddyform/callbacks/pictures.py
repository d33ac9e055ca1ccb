"""Filming rollouts. The plotting modules are imported on first use, because they take a second to load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from einops import rearrange
from PIL.Image import Image
from torch import Tensor

from eddyform.callbacks.rollout import Scene, Watcher
from eddyform.core.errors import SettingError
from eddyform.data.dataset import DataSpec
from eddyform.engine.callback import Rows
from eddyform.engine.context import Context

SPEED = "speed"
_SAMPLES_IN_TRACKER = 8


def quantities_of(spec: DataSpec, speed: bool, velocities: bool, others: bool) -> list[str]:
    fields = [field for field in spec.fields if (velocities if field in spec.velocity_fields else others)]
    return [SPEED, *fields] if speed and spec.velocity_fields else fields


@dataclass(frozen=True)
class Film:
    resolution: int | tuple[int, int]
    milliseconds: int
    gif: bool = True
    pngs: bool = False
    error_map: bool = False


class _Camera:
    """Films one sample, which has the rows ``own`` of the scene. ``file(what, extension)`` names and notes a file."""

    def __init__(
        self, scene: Scene, own: slice, film: Film, quantities: Sequence[str], file: Callable[[str, str], Path]
    ) -> None:
        from eddyform.plots.comparison import Comparison
        from eddyform.plots.raster import Raster

        self._scene, self._own, self._film, self._file = scene, own, film, file
        positions = scene.batch.inputs.pos[own].cpu()
        self._raster = Raster(
            (positions.flip(1) if scene.spec.axes[1:] == ("x",) else positions).numpy(), film.resolution
        )
        truth = rearrange(scene.batch.target[own, :, : scene.steps], "n c t -> (n t) c")
        truth = truth[:: max(len(truth) // 1_000_000, 1)]
        self._comparisons = {}
        for name in quantities if film.gif or film.pngs else ():
            # Not the extremes, which a few cells at a wall would set.
            low, high = self._quantity(truth, name).quantile(torch.tensor([0.001, 0.999])).tolist()
            self._comparisons[name] = Comparison(self._raster, name, (0.0 if name == SPEED else low, high))
        self._frames: dict[str, list[Image]] = {name: [] for name in self._comparisons}
        self._error = torch.zeros(len(positions), scene.spec.output_dim)

    def see(self, step: int, prediction: Tensor) -> None:
        prediction, truth = prediction[self._own], self._scene.truth(step)[self._own]
        self._error += (prediction - truth).abs().cpu() / self._scene.steps
        how = "predicted one step ahead" if self._scene.teacher_forced else "rolled out"
        for name, comparison in self._comparisons.items():
            values = [self._quantity(frame, name).numpy() for frame in (truth, prediction)]
            picture = comparison.draw(values[0], values[1], f"{how}, {step + 1} of {self._scene.steps}")
            if self._film.pngs:
                picture.save(self._file(name, f"/step{step + 1:04d}.png"))
            if self._film.gif:
                self._frames[name].append(picture)

    def rows(self) -> Rows:
        from eddyform.plots.comparison import save_animation

        for name, frames in self._frames.items() if self._film.gif else ():
            save_animation(frames, self._file(name, ".gif"), self._film.milliseconds)
        if self._film.error_map:
            from eddyform.plots.errors import plot_error_by_place

            fields = self._scene.spec.fields
            plot_error_by_place(self._error.numpy(), self._raster, fields, self._file("error_by_place", ".png"))
        return {}

    def _quantity(self, frame: Tensor, name: str) -> Tensor:
        """[N, C] normalised -> [N] physical."""
        spec = self._scene.spec
        physical = spec.normalizer.decode(frame.float()).cpu()
        if name != SPEED:
            return physical[:, spec.fields.index(name)]
        return physical[:, [spec.fields.index(field) for field in spec.velocity_fields]].norm(dim=1)


class Pictures:
    """Sets up a camera for each sample, and afterwards hands the files of all ranks to the log."""

    def __init__(self, film: Film, max_samples: int | None) -> None:
        self._film, self._max_samples = film, max_samples
        self._files: dict[str, Path] = {}

    def check(self, spec: DataSpec) -> None:
        if spec.ndim != 2:
            raise SettingError("dataset_key", f"pictures need points in 2 dimensions, and these have {spec.ndim}.")

    def watchers(self, ctx: Context, scene: Scene, stem: str, quantities: Sequence[str]) -> list[Watcher]:
        cameras: list[Watcher] = []
        first = 0
        for index, size in zip(scene.batch.index.tolist(), scene.batch.inputs.sizes, strict=True):
            if self._max_samples is None or index < self._max_samples:
                own = slice(first, first + size)
                cameras.append(_Camera(scene, own, self._film, quantities, self._namer(ctx, stem, index)))
            first += size
        return cameras

    def publish(self, ctx: Context) -> None:
        files = {key: file for rank in ctx.world.gather_objects(self._files) for key, file in rank.items()}
        self._files = {}
        for key in sorted(files):
            ctx.log.add_media(key, files[key])

    def _namer(self, ctx: Context, stem: str, index: int) -> Callable[[str, str], Path]:
        def file(what: str, extension: str) -> Path:
            name = f"{stem}_sample{index}_{what.replace('/', '_')}"
            path = ctx.store.file("rollout", f"{name}_{ctx.clock.tag}{extension}")
            if index < _SAMPLES_IN_TRACKER and "/" not in extension:
                self._files[f"media/{name}"] = path
            return path

        return file
