"""A trained model for use from Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddyform.core.errors import DataError, UserError
from eddyform.geometry.mesh import mesh_at
from eddyform.inference.predictor import POSITION, VELOCITY, Predictor
from eddyform.inference.state import State, as_positions, input_names, read_state


class TrainedModel:
    """What ``eddyform.load`` returns. It takes and gives NumPy arrays in physical units.

    ``positions`` are (N, D). A field is (N,), or (N, k) for a vector, and may have a first axis for time: for a
    predicted field the frames so far, oldest first; for an input field the present frame and those that follow.
    A parameter that changed in time during training may be a sequence too: now, and at the frames that follow.
    Particles take their recent ``positions`` as (history + 1, N, D). A further region has its fields under
    ``<region>/<field>``, and takes its points as the field ``<region>/positions``.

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
        default the frames given are the first. ``mesh`` is for a model that follows the mesh's edges: a PyVista
        dataset, whose points or cell centres the ``positions`` are.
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
    ) -> dict[str, NDArray[np.float64]]:
        """The next ``steps`` frames, along a first axis.

        ``latent`` encodes once and stays in the model's state. That is the default for a model trained that way.
        """
        if not self.history:
            raise UserError("the model is for steady data, so it has nothing to roll out. Use predict.")
        return self._frames(self._state(positions, fields, parameters, timestep, mesh), steps, queries, latent)

    def _state(
        self,
        positions: ArrayLike,
        fields: Mapping[str, ArrayLike] | None,
        parameters: Mapping[str, ArrayLike] | None,
        timestep: int | None,
        mesh: Any,
    ) -> State:
        spec, rest, regions = self._predictor.spec, dict(fields or {}), {}
        for region, own in spec.regions.items():
            given = {
                key.removeprefix(f"{region}/"): rest.pop(key) for key in list(rest) if key.startswith(f"{region}/")
            }
            if "positions" not in given:
                raise DataError(f"the model needs the field '{region}/positions': the points of that region.")
            regions[region] = read_state(own, given.pop("positions"), given, {}, None)
        state = read_state(spec, positions, rest, self._predictor.completed(parameters or {}), timestep)
        return replace(state, regions=regions, mesh=None if mesh is None else mesh_at(state.positions.numpy(), mesh))

    def _frames(
        self, state: State, steps: int, queries: ArrayLike | None, latent: bool | None
    ) -> dict[str, NDArray[np.float64]]:
        places = None if queries is None else as_positions(self._predictor.spec, "queries", queries)
        frames = list(self._predictor.frames(state, steps, places, latent, "the input"))
        return {name: np.stack([frame[name] for frame in frames]) for name in self.fields}
