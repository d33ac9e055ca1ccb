"""A trained model for use from Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddyform.batch.boundaries import FROM_FILES
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import DataError, UserError, listed
from eddyform.geometry.mesh import mesh_at
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.inference.answers import CaseAnswers
from eddyform.inference.frames import DOUBTFUL, ENDINGS, POSITION, VELOCITY
from eddyform.inference.inputs.given_meshes import BARE_WALL, CASE, GivenMeshes, as_wall
from eddyform.inference.inputs.state import State, as_positions, input_names, read_state, stacked
from eddyform.inference.inputs.surfaces import check_surface
from eddyform.inference.outputs.sensitivity_files import sensitivity_arrays
from eddyform.inference.predictor import Predictor
from eddyform.inference.sensitivity import check_sensitivities, wall_sensitivities


class TrainedModel:
    """What ``eddyform.load`` returns. It takes and gives NumPy arrays in physical units.

    ``positions`` are (N, D). A field is (N,), or (N, k) for a vector, and may have a first axis for time: for a
    predicted field the frames so far, oldest first; for an input field the present frame and those that follow.
    A parameter that changed in time during training may be a sequence too: now, and at the frames that follow.
    Particles take their recent ``positions`` as (history + 1, N, D). A further region has its fields under
    ``<region>/<field>``, and takes its points as the field ``<region>/positions``, and its cells as ``<region>/mesh``.
    So does a boundary, with the values that the model reads from its files.
    Beside the fields it gives each column of its quantities that the input allows, such as ``body/drag``. A
    calibrated model adds ``<name>_low`` and ``<name>_high`` to both, and ``novelty``. An input that is unlike the
    training cases gets ``doubtful`` with the value 1, and the reason is logged.

    Attributes:
        fields: What it predicts, and for transient data also takes.
        input_fields: What it only takes.
        parameters: The numbers that it takes for each case.
        history: How many frames it looks at; 0 for steady data. Given fewer, it repeats the oldest.
        time_step: The physical time of one step, if the training data had times.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, spec = predictor, predictor.spec
        self.fields: tuple[str, ...] = (POSITION, VELOCITY) if spec.motion else tuple(spec.grouped(spec.fields))
        self.input_fields: tuple[str, ...] = input_names(spec)
        for region, own in spec.regions.items():
            self.fields += tuple(f"{region}/{name}" for name in own.grouped(own.fields))
            self.input_fields += tuple(f"{region}/{name}" for name in ("positions", *input_names(own)))
        self.parameters: tuple[str, ...] = predictor.parameters
        self.history: int = spec.history
        self.time_step: float | None = spec.time_step

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"TrainedModel({shown})"

    def predict(
        self,
        positions: ArrayLike,
        fields: Mapping[str, ArrayLike] | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        queries: ArrayLike | None = None,
        timestep: int | None = None,
        mesh: Any = None,
    ) -> dict[str, NDArray[np.float64]]:
        """The steady fields, or the next frame, at ``queries`` (Q, D) or else at ``positions``.

        ``timestep`` is the number of the newest frame in its simulation, for a model that is conditioned on it. By
        default the frames given are the first. ``mesh`` is for a model that follows the mesh's edges or is shown
        its walls: a PyVista dataset, whose points or cell centres the ``positions`` are. For the latter it may be the
        wall alone. The ``positions`` are then any around it, and the wall's own fields are on its cells.
        """
        frames = self._frames(self._state(positions, fields, parameters, timestep, mesh), 1, queries, latent=False)
        return {name: values[0] for name, values in frames.items()}

    def rollout(
        self,
        positions: ArrayLike,
        fields: Mapping[str, ArrayLike] | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        steps: int,
        queries: ArrayLike | None = None,
        timestep: int | None = None,
        latent: bool | None = None,
        mesh: Any = None,
        members: int | None = None,
    ) -> dict[str, NDArray[np.float64]]:
        """The next ``steps`` frames, along a first axis.

        ``latent`` encodes once and stays in the model's state. That is the default for a model trained that way.
        With ``members`` of an ensemble the fields are their mean, and ``<field>_spread`` is their deviation.
        """
        if not self.history:
            raise UserError("the model is for steady data, so it has nothing to roll out. Use predict.")
        return self._frames(self._state(positions, fields, parameters, timestep, mesh), steps, queries, latent, members)

    def sensitivity(
        self,
        column: str,
        positions: ArrayLike,
        fields: Mapping[str, ArrayLike] | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        mesh: Any = None,
    ) -> dict[str, NDArray[np.float64]]:
        """How a ``column`` of the quantities changes when the walls move. The other arguments are ``predict``'s.

        For the C cells of the walls it gives ``pos`` and ``normal`` (C, D), and ``area`` and the column (C,). Moving
        each cell by d along its normal changes the column by the sum of its value times area times d.
        """
        check_sensitivities(self._predictor, [column])
        state = self._state(positions, fields, parameters, None, mesh)
        self._predictor.check_designs(state, [state.parameters], "the input")
        answers = CaseAnswers(self._predictor, state, "the input", is_bare=self._is_bare(state))
        answers.warn_of_the_input([state.parameters])
        found = sensitivity_arrays(wall_sensitivities(self._predictor, state, [column], is_bare=self._is_bare(state)))
        return found | ({DOUBTFUL: np.array(1.0)} if answers.is_doubtful(state.parameters) else {})

    def _state(
        self,
        positions: ArrayLike,
        fields: Mapping[str, ArrayLike] | None,
        parameters: Mapping[str, ArrayLike] | None,
        timestep: int | None,
        mesh: Any,
    ) -> State:
        spec, rest = self._predictor.spec, dict(fields or {})
        wall, walls = None if mesh is None else as_wall(spec, mesh), spec.walls.regions if spec.walls else ()
        if spec.boundaries:  # those that were the same in all training cases need not be given
            walls = tuple(name for name in walls if not spec.boundaries[name].facets) or walls
        meshes: dict[str, GivenMeshes] = {}
        if wall is not None:
            if len(walls) > 1:
                raise DataError(f"the model has the walls {listed(walls)}. Give each as the field '<region>/mesh'.")
            walls = walls or (BARE_WALL,)
            meshes[walls[0]] = wall
        regions = {}
        for region in dict.fromkeys((*spec.regions, *walls, *spec.boundaries)):
            given = {
                key.removeprefix(f"{region}/"): rest.pop(key) for key in list(rest) if key.startswith(f"{region}/")
            }
            if "positions" in given or "mesh" in given:
                meshes[region] = self._region(region, given.pop("positions", None), given.pop("mesh", None))
            if region in meshes and region in spec.boundaries:
                self._give_values(region, meshes[region], given)
            if region in meshes and region in spec.regions:
                regions[region] = read_state(spec.regions[region], meshes[region].positions(CASE), given, {}, None)
            elif region in spec.regions and region not in self._predictor.optional_regions:
                raise DataError(f"the model needs the field '{region}/positions': the points of that region.")
        if (
            spec.walls
            and not spec.boundaries
            and (mesh is None if not walls else not all(name in meshes for name in walls))
        ):
            what = f"the surface {listed(walls)}" if walls else "the cells of the positions"
            raise DataError(f"the model is shown the walls, so it needs {what} as a PyVista dataset. Give it as mesh.")
        state = read_state(spec, positions, rest, self._predictor.completed(parameters or {}), timestep)
        own = None if mesh is None or wall else mesh_at(state.positions.numpy(), mesh)
        if own is not None and spec.walls and spec.walls.is_surface and is_surface(own):
            check_surface(own, spec.walls, "the mesh")
        source = GivenMeshes(state.positions, own, meshes)
        shape = BoundedShape(spec, source, CASE) if spec.boundaries else CaseShape(source, CASE, walls)
        return replace(state, regions=regions, mesh=own, shape=shape if spec.uses_geometry or spec.quantities else None)

    def _give_values(self, name: str, boundary: GivenMeshes, fields: Mapping[str, ArrayLike]) -> None:
        spec = self._predictor.spec
        if channels := [channel for channel, value in spec.boundaries[name].given.items() if value == FROM_FILES]:
            try:
                boundary.holds(channels, stacked(spec, channels, fields, len(boundary.positions(CASE)), ragged=True))
            except DataError as error:
                raise DataError(f"on '{name}', {error}") from error

    def _region(self, name: str, positions: ArrayLike | None, mesh: Any) -> GivenMeshes:
        spec = self._predictor.spec
        if positions is not None:
            places = as_positions(spec, "positions", positions)
            return GivenMeshes(places, None if mesh is None else mesh_at(places.numpy(), mesh))
        if (wall := as_wall(spec, mesh)) is None:
            raise DataError(f"the model needs the field '{name}/positions': the points of that region.")
        return wall

    def _frames(
        self, state: State, steps: int, queries: ArrayLike | None, latent: bool | None, members: int | None = None
    ) -> dict[str, NDArray[np.float64]]:
        predictor = self._predictor
        places = None if queries is None else as_positions(predictor.spec, "queries", queries)
        own = CaseAnswers(predictor, state, "the input", is_bare=self._is_bare(state))
        answers = list(own.answers(steps, places, predictor.rollout_settings(latent, members)))
        names = [field + ending for field in self.fields for ending in ENDINGS if field + ending in answers[0].fields]
        fields = {name: np.stack([answer.fields[name] for answer in answers]) for name in names}
        columns = {name: np.array([each.columns.get(name, np.nan) for each in answers]) for name in answers[0].columns}
        if (marks := np.array([answer.columns.get(DOUBTFUL, 0.0) for answer in answers])).any():
            columns[DOUBTFUL] = marks
        return columns | fields

    def _is_bare(self, state: State) -> bool:
        return self._predictor.spec.walls is not None and not self.history and state.mesh is None
