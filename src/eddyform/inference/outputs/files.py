"""Predictions as files. The plotting modules are imported on first use, because they take a second to load."""

import json
import zipfile
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from eddyform.batch.spec import DataSpec
from eddyform.fields.particles import TYPES, is_wall
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.geometry.mesh import Mesh, mesh_to_draw
from eddyform.inference.frames import ENDINGS, POSITION, VELOCITY, Frame
from eddyform.inference.inputs.state import State
from eddyform.sources.formats.arrays.archives import FIELD_PREFIX, PARAMETER_PREFIX
from eddyform.sources.source import Source
from eddyform.sources.writing import Annotations, write_particle_pvd, write_pvd

_MOST_PANELS, _MILLISECONDS = 12, 100
Timed = tuple[float, Frame]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What is written for one case. ``geometry`` has the points and cells; particles have none.

    ``exact`` has the carried fields as they were predicted on the cells beside the points, or the other way round.
    """

    name: str
    spec: DataSpec
    state: State
    geometry: tuple[Source, str] | None
    exact: Frame = field(default_factory=dict)

    def write(self, folder: Path, formats: Sequence[str], frames: Iterable[Timed]) -> None:
        """Only a lone ``pvd`` is written frame by frame; the others hold all frames. Without a format none is kept."""
        frames = frames if list(formats) == ["pvd"] else list(frames) if formats else deque(frames, maxlen=0)
        writers = {"pvd": self._pvd, "npz": self._npz, "gif": self._gif}
        for suffix in formats:
            writers[suffix](folder / f"{self.name}.{suffix}", frames)

    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None:
        if self.geometry is not None:
            spec = self.spec
            notes = Annotations(
                units=spec.stated_units,
                carried=[name + ending for name in spec.carried_fields for ending in ENDINGS],
                exact=self.exact,
                types=spec.types,
                parameters=self.state.parameters_at,
            )
            write_pvd(file.parent, self.name, *self.geometry, frames, notes)
        else:
            states = ((time, own[POSITION], {VELOCITY: own[VELOCITY], **self._types()}) for time, own in frames)
            write_particle_pvd(file.parent, self.name, states)

    def _npz(self, file: Path, frames: Iterable[Timed]) -> None:
        """In the default layout of arrays, so that it can be read again."""
        times, values = zip(*frames, strict=True)
        arrays = {"pos": self._positions()} if self.geometry else dict(self._types())
        fields = dict(values[0])
        if self.spec.history:
            arrays["time"] = np.array(times)
            fields = {name: np.stack([frame[name] for frame in values]) for name in fields}
        parameters = {name: np.array(value) for name, value in self.state.parameters.items()}
        for name in self.state.schedules:
            parameters[name] = np.array([self.state.parameters_at(step)[name] for step in range(len(times))])
        if (units := self.spec.stated_units) != StatedUnits():
            arrays[UNITS_KEY] = np.array(json.dumps(asdict(units), ensure_ascii=False))
        for prefix, named in ((FIELD_PREFIX, fields), (PARAMETER_PREFIX, parameters)):
            for name, array in named.items():
                arrays[prefix + name if name in arrays else name] = array
        write_arrays(file, arrays)

    def _gif(self, file: Path, frames: Iterable[Timed]) -> None:
        from eddyform.plots.comparison import save_animation

        times, values = zip(*frames, strict=True)
        captions = [f"{self.name}, time {time:.5g}" if self.spec.history else self.name for time in times]
        draw = self._draw_fields if self.geometry else self._draw_particles
        save_animation(draw(values, captions), file, _MILLISECONDS)

    def _draw_fields(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.fields import draw_fields
        from eddyform.plots.mesh_views import view_of

        series: Frame = {}
        for name, channels in self.spec.grouped(self.spec.fields).items():
            values = np.stack([frame[name] for frame in frames]).reshape(len(frames), -1, len(channels))
            series |= dict(zip(channels, np.moveaxis(values, 2, 0), strict=True))
        series, positions = dict(list(series.items())[:_MOST_PANELS]), self._positions()
        scales = {name: _limits(values) for name, values in series.items()}
        panels = ({name: values[step] for name, values in series.items()} for step in range(len(frames)))
        view = view_of(positions, self._mesh())
        return [
            draw_fields(positions, own, scales, caption, view) for own, caption in zip(panels, captions, strict=True)
        ]

    def _draw_particles(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.particles import ParticleComparison

        assert self.state.types is not None
        speeds, walls = np.linalg.norm([frame[VELOCITY] for frame in frames], axis=2), is_wall(self.state.types).numpy()
        sheet = ParticleComparison(self.spec.physical_bounds().numpy(), 400, _limits(speeds)[1])
        states = ({"speed": (frame[POSITION], speed)} for frame, speed in zip(frames, speeds, strict=True))
        return [sheet.draw_states(own, walls, caption) for own, caption in zip(states, captions, strict=True)]

    def _mesh(self) -> Mesh | None:
        assert self.geometry is not None
        source, case = self.geometry
        return mesh_to_draw(partial(source.mesh, case))

    def _positions(self) -> NDArray[np.float64]:
        assert self.geometry is not None
        source, case = self.geometry
        return source.positions(case).double().numpy()

    def _types(self) -> Mapping[str, NDArray[np.float64]]:
        assert self.state.types is not None
        return {TYPES: self.state.types.numpy()}


def write_arrays(file: Path, arrays: Mapping[str, NDArray[np.float64]]) -> None:
    """``np.savez`` would take an array called ``file`` or ``allow_pickle`` for an argument of its own."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def _limits(values: NDArray[np.float64]) -> tuple[float, float]:
    """Not the extremes, which a few cells at a wall would set."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.001, 0.999)) if finite.size else (0, 1)
    return float(low), float(high)
