"""Predictions as files. The plotting modules are imported on first use, because they take a second to load."""

import json
import zipfile
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL.Image import Image

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import ENDINGS, POSITION, VELOCITY, Frame
from eddyform.cases.start import Start
from eddyform.fields.particles import TYPES, is_wall
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.inference.particles import particle_types
from eddyform.sources.formats.arrays.archives import FIELD_PREFIX, PARAMETER_PREFIX
from eddyform.sources.source import Source
from eddyform.sources.writing import Annotations, write_particle_pvd, write_pvd

_MOST_PANELS, _MILLISECONDS = 12, 100
Timed = tuple[float, Frame]


@dataclass(frozen=True, kw_only=True)
class Writer(ABC):
    """Writes the frames of one region, which ``spec`` describes, to files called ``name``."""

    name: str
    spec: DataSpec
    start: Start

    def write(self, folder: Path, formats: Sequence[str], frames: Iterable[Timed]) -> None:
        """Write each of the ``formats``. Only a lone ``pvd`` is written frame by frame; the others hold all frames."""
        if not formats:
            deque(frames, maxlen=0)  # The frames must still be predicted, for their quantities.
        elif list(formats) != ["pvd"]:
            frames = list(frames)
        writers = {"pvd": self._pvd, "npz": self._npz, "gif": self._gif}
        for suffix in formats:
            writers[suffix](folder / f"{self.name}.{suffix}", frames)

    @abstractmethod
    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None: ...

    @abstractmethod
    def _constant_arrays(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _draw(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]: ...

    def _npz(self, file: Path, timed: Iterable[Timed]) -> None:
        """Write the default layout of arrays, so that the file can be read again."""
        times, frames = zip(*timed, strict=True)
        arrays, fields = self._constant_arrays(), frames[0]
        if self.spec.history:
            arrays["time"] = np.array(times)
            fields = {name: np.stack([frame[name] for frame in frames]) for name in fields}
        parameters = {name: np.array(value) for name, value in self.start.parameters.items()}
        for name, values in self.start.schedules.items():
            if len(values) > 1:
                parameters[name] = np.array([self.start.parameters_at(step)[name] for step in range(len(times))])
        if (units := self.spec.stated_units) != StatedUnits():
            arrays[UNITS_KEY] = np.array(json.dumps(asdict(units), ensure_ascii=False))
        for prefix, named in ((FIELD_PREFIX, fields), (PARAMETER_PREFIX, parameters)):
            for name, array in named.items():
                arrays[prefix + name if name in arrays else name] = array
        write_arrays(file, arrays)

    def _gif(self, file: Path, timed: Iterable[Timed]) -> None:
        from eddyform.plots.fields import save_animation

        times, frames = zip(*timed, strict=True)
        captions = [f"{self.name}, time {time:.5g}" if self.spec.history else self.name for time in times]
        save_animation(self._draw(frames, captions), file, _MILLISECONDS)


@dataclass(frozen=True, kw_only=True)
class FieldWriter(Writer):
    """Writes fields on the points and cells that the ``source`` has for the ``case``.

    ``exact`` has the carried fields as they were predicted on the cells beside the points, or the other way round.
    """

    source: Source
    case: str
    exact: Frame = field(default_factory=dict)

    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None:
        notes = Annotations(
            units=self.spec.stated_units,
            carried=[name + ending for name in self.spec.carried_fields for ending in ENDINGS],
            exact=self.exact,
            types=self.spec.types,
            parameters=self.start.parameters_at,
        )
        write_pvd(file.parent, self.name, self.source, self.case, frames, notes)

    def _constant_arrays(self) -> dict[str, np.ndarray]:
        return {"pos": self.source.positions(self.case).double().numpy()}

    def _draw(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.fields import draw_fields
        from eddyform.plots.mesh_views import view_of

        series: Frame = {}
        for name, channels in self.spec.grouped(self.spec.fields).items():
            values = np.stack([frame[name] for frame in frames]).reshape(len(frames), -1, len(channels))
            series |= dict(zip(channels, np.moveaxis(values, 2, 0), strict=True))
        shown, positions = list(series)[:_MOST_PANELS], self._constant_arrays()["pos"]
        scales = {name: _limits(series[name]) for name in shown}
        view = view_of(positions, mesh_to_draw(partial(self.source.mesh, self.case)))
        return [
            draw_fields(positions, {name: series[name][step] for name in shown}, scales, caption, view)
            for step, caption in enumerate(captions)
        ]


class ParticleWriter(Writer):
    """Writes where particles are, with their velocities and their types."""

    def _pvd(self, file: Path, frames: Iterable[Timed]) -> None:
        types = self._constant_arrays()
        states = ((time, frame[POSITION], {VELOCITY: frame[VELOCITY], **types}) for time, frame in frames)
        write_particle_pvd(file.parent, self.name, states)

    def _constant_arrays(self) -> dict[str, np.ndarray]:
        return {TYPES: particle_types(self.start).numpy()}

    def _draw(self, frames: Sequence[Frame], captions: Sequence[str]) -> list[Image]:
        from eddyform.plots.particles import ParticleComparison

        speeds = np.linalg.norm([frame[VELOCITY] for frame in frames], axis=2)
        walls = is_wall(particle_types(self.start)).numpy()
        sheet = ParticleComparison(self.spec.physical_bounds().numpy(), 400, _limits(speeds)[1])
        return [
            sheet.draw_states({"speed": (frame[POSITION], speed)}, walls, caption)
            for frame, speed, caption in zip(frames, speeds, captions, strict=True)
        ]


def write_arrays(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an npz file. ``np.savez`` would take an array called ``file`` or ``allow_pickle`` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of a colour scale. They are not the extremes, which a few cells at a wall would set."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.001, 0.999)) if finite.size else (0, 1)
    return float(low), float(high)
