"""The cases in a file or folder, as what predictions start from."""

import logging
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import other_step
from eddyform.cases.frames import Parameters
from eddyform.cases.reading import shape_of
from eddyform.cases.shapes import CaseShape
from eddyform.cases.start import Schedules, Start
from eddyform.core.errors import DataError, UserError, suggest
from eddyform.core.limits import MOST_FRAMES
from eddyform.datasets.fitting.constants import doubts_of_constants, known_constants, parameters_in_deck
from eddyform.fields.particles import TYPES
from eddyform.geometry.surfaces.signed_distance import Surface
from eddyform.inference.inputs.arrays import check_names, particle_start, schedules_from
from eddyform.inference.inputs.reading import BareSurfaces, fitting_layout, open_inputs, open_surfaces
from eddyform.inference.inputs.shape_parameters import with_legible_parameters
from eddyform.inference.inputs.starts import needed_channels, read_start
from eddyform.inference.predictor import Predictor
from eddyform.sources.formats.lagrangebench import LagrangeBench
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import DEPTH, WEDGE_ANGLE, settings_of_case
from eddyform.trust.shapes import MeshedShape
from eddyform.upt.car_folder import Cars

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InputCases:
    """The cases at ``path``. Without a ``layout``, that of the training set is tried first.

    Attributes:
        chosen: The names of the cases, by default all.
        frame: The frame to start from.
        parameters: The values that take the place of the cases' own.
    """

    predictor: Predictor
    path: Path
    layout: Layout | None = None
    chosen: Sequence[str] | None = None
    frame: int | None = None
    parameters: Parameters = field(default_factory=dict)

    @property
    def source(self) -> Source:
        return self._opened[0]

    @cached_property
    def names(self) -> Sequence[str]:
        cases = self.source.cases
        if unknown := sorted(set(self.chosen or ()) - set(cases)):
            if len(cases) == 1 and self.chosen == list(open_source(self.path, self.layout).cases):
                return cases  # A run calls the one result of a CalculiX folder by its file, and not by the folder.
            raise DataError(f"{self.path} has no case '{unknown[0]}'. {suggest(unknown[0], cases)}")
        return self.chosen or cases

    def start(self, case: str, steps: int = 1) -> Start:
        """Return what a rollout of ``steps`` steps starts from."""
        spec, source = self.predictor.spec, self.source
        if isinstance(source, LagrangeBench):
            return self._particles(source, case)
        now = self.present_frame(case)
        frames = range(min(self._first_frame(case), now), now + 1)
        stated = {name: value for name, value in source.parameters_at(case, now).items() if name in spec.parameters}
        known = known_constants(spec)
        has_totals = (DEPTH in known or WEDGE_ANGLE in known) and not isinstance(source, BareSurfaces)
        constants = settings_of_case(source, case, has_totals=has_totals) if known else {}
        stated = parameters_in_deck(spec, constants) | stated
        parameters = self._checked_parameters(case, stated)
        start = read_start(spec, shape_of(spec, source, case), frames, steps)

        # The files were made for their own parameters. Those of the shape that they do not state show in the mesh.
        shape = MeshedShape(spec, start)
        read_off = shape.unstated(stated) if constants else {}
        unsure = {name: spec.shape_law.tolerances[name] for name in read_off if spec.shape_law}
        doubts = doubts_of_constants(spec, constants, read_off | stated, unsure)
        doubts += self._doubts_of_later_values(start, stated, steps)
        times = source.times(case) if spec.history else None
        stored_step = times[-1] - times[-2] if times and len(times) > 1 else None
        uses_several_frames = (len(frames) > 1 and spec.history > 1) or spec.input_fields
        if uses_several_frames and (problem := other_step(spec, stored_step)):
            doubts.append(f"it {problem}")
        time_step = spec.time_step or stored_step or 1
        start = replace(
            start,
            time=times[now] if times else now * time_step,
            time_step=time_step,
            is_bare=isinstance(source, BareSurfaces) and spec.walls is not None and not spec.walls.is_surface,
            distances=_signed_distance(spec, source, case, doubts) if spec.grid_channels else None,
            stated_parameters=stated,
            doubts=doubts,
        )
        start = start.with_schedules({**parameters, **self._changing_parameters(start, steps, doubts)})
        return with_legible_parameters(spec, start, shape, set(self.predictor.legible) - {*stated, *self.parameters})

    def warn_of_flags(self) -> None:
        """Tell of a ``--layout`` that seems to be missing, and of a ``--set`` that changes nothing."""
        if self.predictor.spec.history and self.layout is None:
            cases = self.source.cases
            are_numbered = len(cases) > 1 and len({re.sub(r"\d+", "", case) for case in cases}) == 1
            if are_numbered and self.source.num_frames(cases[0]) == 1:
                remedy = "If they are frames, add --layout '{series: true}'"
                logger.warning(f"each file in {self.path} is a case. {remedy}")
        for name in self.parameters.keys() & self.predictor.unread:
            logger.warning(f"--set {name} has no effect: the model is not conditioned on it")

    def present_frame(self, case: str) -> int:
        frames, usual = self.source.num_frames(case), self._first_frame(case) + self.predictor.spec.start_frame
        return self._chosen_frame(case, frames, min(usual, frames - 1))

    def _first_frame(self, case: str) -> int:
        """Return the first frame that training would have used, or else the last that there is."""
        frames = range(self.source.num_frames(case))
        return (frames[self._opened[1] :] or frames[-1:])[0]

    def _chosen_frame(self, case: str, frames: int, default: int) -> int:
        if self.frame is not None and not -frames <= self.frame < frames:
            raise DataError(f"{case} has {frames} frames, counted from 0. Choose another --frame.")
        return default if self.frame is None else self.frame % frames

    @cached_property
    def _opened(self) -> tuple[Source, int | None]:
        """The data, and the first frame of each case that training would have used."""
        spec, path, optional = self.predictor.spec, self.path, self.predictor.optional_regions
        if spec.motion is not None:
            if self.layout or self.parameters:
                raise UserError("a model of particles takes no layout and no parameters. Leave them out.")
            return LagrangeBench(path.parent, path.stem) if path.suffix == ".h5" else LagrangeBench(path, "test"), None
        if (surfaces := open_surfaces(path, spec, self.layout)) is not None:
            return surfaces, None
        if self.layout is None and (learnt := fitting_layout(path, self.predictor.layout, spec, needed_channels(spec))):
            return open_inputs(path, spec, replace(learnt, first_frame=None), optional), learnt.first_frame
        return open_inputs(path, spec, self.layout, optional), None

    def _particles(self, data: LagrangeBench, case: str) -> Start:
        spec, frame_time = self.predictor.spec, data.metadata.frame_time
        now = self._chosen_frame(case, data.frames[case], spec.history)
        path, types = data.read(case, max(now - spec.history, 0), now + 1)
        try:
            start = particle_start(spec, path, {TYPES: types})
        except DataError as error:
            raise DataError(f"{data.origin}: {case}: {error}") from error
        problem = other_step(spec, frame_time)
        return replace(
            start,
            case=replace(start.case, name=case, origin=data.origin),
            shape=CaseShape(data, case),
            timestep=now,
            time=now * frame_time,
            time_step=spec.time_step or 1,
            doubts=[f"it {problem}"] if problem else [],
        )

    def _checked_parameters(self, case: str, stated: Parameters) -> Schedules:
        check_names("parameter", self.parameters, self.predictor.spec.parameters)
        known = (*stated, *self.parameters, *self.predictor.legible)
        if missing := [name for name in self.predictor.parameters if name not in known]:
            flags = " ".join(f"--set {shlex.quote(f'{name}=VALUE')}" for name in missing)
            remedy = f"Give it in a parameters.json, or as a flag of predict. Add {flags}."
            raise DataError(f"{self.source.origin}: {case} lacks the parameter '{missing[0]}'. {remedy}")
        try:
            return schedules_from(self.predictor.spec, self.predictor.completed({**stated, **self.parameters}))
        except DataError as error:
            raise DataError(f"{self.source.origin}: {case}: {error}") from error

    def _changing_parameters(self, start: Start, steps: int, doubts: list[str]) -> Schedules:
        """Return the parameters that drive a rollout of ``steps`` steps."""
        spec, source, case = self.predictor.spec, self.source, start.name
        names = [name for name in self.predictor.parameters if name not in self.parameters]
        names = [name for name in names if name in start.stated_parameters]
        if not (spec.history and names):
            return {}
        present, last = start.stated_parameters, source.parameters_at(case, source.num_frames(case) - 1)
        for name in names:
            if name not in spec.changing_parameters and present[name] != last[name]:
                raise DataError(
                    f"{case}: {name} changes in time, but never did in training. Train on such cases, or hold it with "
                    f"--set {shlex.quote(f'{name}={present[name]:g}')}."
                )
        changing = [name for name in names if name in spec.changing_parameters]
        return _read_schedules(start, changing, min(steps, MOST_FRAMES), doubts) if changing else {}

    def _doubts_of_later_values(self, start: Start, stated: Parameters, steps: int) -> Iterator[str]:
        """Tell of the values in the files that end too soon, or were made for other parameters."""
        if 1 < (known := start.case.regions[None].num_frames - start.frame) < steps:
            yield f"it has its input fields for {known} steps. After those they stay as they are"
        is_changed = any(not math.isclose(stated.get(name, value), value) for name, value in self.parameters.items())
        for name, patch in self.predictor.spec.boundaries.items():
            if FROM_FILES not in patch.given.values():
                continue
            if is_changed:
                yield f"the values on {name} are read from its files, and --set does not change them"
            # A case that is not solved yet may have more frames of a boundary than of its volume.
            known = max(self.source.regions[name].num_frames(start.name) - 1 - start.frame, 0)
            if patch.changes and known < steps:
                yield f"it has the values on {name} for {known} steps. After those they stay as they are"


def _read_schedules(start: Start, names: Sequence[str], steps: int, doubts: list[str]) -> Schedules:
    """Return the parameters ``names`` at the present frame and the next ``steps``, as far as the files have them."""
    source, case = start.source, start.name
    frames = [source.parameters_at(case, step) for step in range(start.frame, source.num_frames(case))[: steps + 1]]
    stored = len(frames)
    with suppress(DataError):  # A table of parameters may go on after the last frame, and then ends too.
        for step in range(stored, steps + 1):
            frames.append(source.parameters_after(case, start.time + step * start.time_step))
    schedules = {name: [frame[name] for frame in frames] for name in names}
    held = [name for name in names if len(frames) <= steps or len(set(schedules[name][stored - 1 :])) == 1]
    if held and stored <= steps:
        remedy = "Give its values in a parameters.csv with a column time, or hold it with --set"
        doubts.append(f"where its files end, {', '.join(held)} stays as it last was. {remedy}")
    return schedules


def _signed_distance(spec: DataSpec, source: Source, case: str, doubts: list[str]) -> Tensor:
    """Return the signed distance on the model's grid. A surface with holes adds to the ``doubts``."""
    assert spec.grid is not None
    if isinstance(source, Cars):
        return source.distances(case, spec.grid.shape[0]).double()
    if (mesh := source.mesh(case)) is None:
        remedy = "Give a closed surface as VTK, or a preprocessed car."
        raise DataError(f"{source.origin}: {case}: the model needs a signed distance. {remedy}")
    skin = mesh.dataset.extract_surface(algorithm="dataset_surface").triangulate()
    surface = Surface(skin.points.astype(float), skin.regular_faces)
    if surface.open_edges:
        doubts.append("its surface has holes, so inside and outside are uncertain")
    domain = spec.locate(torch.tensor(spec.grid.bounds).T).T.tolist()
    return torch.from_numpy(surface.distance_grid(domain, spec.grid.shape[0])).double()
