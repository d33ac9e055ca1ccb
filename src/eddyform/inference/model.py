"""A trained model for use from Python."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import nn

from eddyform.cases.frames import DOUBTFUL, ENDINGS, POSITION, VELOCITY, field_key, predicted_fields
from eddyform.cases.start import Start
from eddyform.core.errors import UserError
from eddyform.fields.particles import TYPES
from eddyform.inference.answers import AS_IT_IS, CaseSweep
from eddyform.inference.inputs.arrays import Arrays, input_names, particle_start, schedules_from, start_from_arrays
from eddyform.inference.inputs.shape_parameters import with_legible_parameters
from eddyform.inference.inputs.starts import as_positions
from eddyform.inference.members import Members
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.inference.sensitivity import check_sensitivities, wall_sensitivities
from eddyform.trust.intervals import Estimate
from eddyform.trust.shapes import MeshedShape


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
        self.fields: tuple[str, ...] = tuple(name for name, _, _ in predicted_fields(spec))
        self.input_fields: tuple[str, ...] = input_names(spec)
        for region, region_spec in spec.regions.items():
            self.input_fields += tuple(field_key(region, name) for name in ("positions", *input_names(region_spec)))
        if spec.motion:
            self.fields, self.input_fields = (POSITION, VELOCITY), (TYPES,)
        self.parameters: tuple[str, ...] = predictor.parameters
        self.history: int = spec.history
        self.time_step: float | None = spec.time_step

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"TrainedModel({shown})"

    @property
    def module(self) -> nn.Module:
        """The network itself, in evaluation mode and with gradients off. It takes a ``Batch`` in normalised units.

        A change to it shows in the predictions. Of a model that was calibrated with several runs, it is the first's.
        """
        return self._predictor.model

    def predict(
        self,
        positions: ArrayLike,
        fields: Arrays | None = None,
        parameters: Arrays | None = None,
        *,
        queries: ArrayLike | None = None,
        timestep: int | None = None,
        mesh: Any = None,
    ) -> dict[str, NDArray[np.float64]]:
        """Return the steady fields, or the next frame, at ``queries`` (Q, D) or else at ``positions``.

        ``timestep`` is the number of the newest frame in its simulation, for a model that is conditioned on it. By
        default the frames given are the first. ``mesh`` is for a model that follows the mesh's edges or is shown
        its walls: a PyVista dataset, whose points or cell centres the ``positions`` are. For the latter it may be the
        wall alone. The ``positions`` are then any around it, and the wall's own fields are on its cells.
        """
        case = {"positions": positions, "fields": fields, "parameters": parameters, "timestep": timestep, "mesh": mesh}
        return self._arrays(self._sweep(None, None, None, queries=queries, **case).answers(AS_IT_IS), by_step=False)

    def rollout(
        self,
        positions: ArrayLike,
        fields: Arrays | None = None,
        parameters: Arrays | None = None,
        *,
        steps: int,
        queries: ArrayLike | None = None,
        timestep: int | None = None,
        latent: bool | None = None,
        mesh: Any = None,
        members: int | None = None,
    ) -> dict[str, NDArray[np.float64]]:
        """Return the next ``steps`` frames, along a first axis.

        ``latent`` encodes once and stays in the model's state. That is the default for a model trained that way.
        With ``members`` of an ensemble the fields are their mean, and ``<field>_spread`` is their deviation.
        """
        case = {"positions": positions, "fields": fields, "parameters": parameters, "timestep": timestep, "mesh": mesh}
        sweep = self._sweep(steps or 0, latent, members, queries=queries, **case)
        return self._arrays(sweep.answers(AS_IT_IS), by_step=True)

    def predict_many(
        self,
        cases: Iterable[Mapping[str, Any]],
        *,
        steps: int | None = None,
        latent: bool | None = None,
        members: int | None = None,
        batch_size: int = 16,
    ) -> list[dict[str, NDArray[np.float64]]]:
        """Return for each case what ``predict`` does, or with ``steps`` what ``rollout`` does, to rounding.

        A case is a mapping of the arguments of ``predict``. The network takes up to ``batch_size`` of them at once.
        """
        if not isinstance(batch_size, Integral) or batch_size < 1:
            raise UserError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")
        if steps is None and (latent or members):
            raise UserError("latent and members are for rollouts. Give steps too.")
        results, numbered = [], enumerate(cases)
        while chunk := list(islice(numbered, batch_size)):
            members_of_cases, answers = [], []
            for number, case in chunk:
                try:
                    self._check_keys(case)
                    sweep = self._sweep(steps, latent, members, name=f"case {number}", **case)
                    answers.append(sweep.answers(AS_IT_IS))  # which checks now, and predicts when it is read
                    members_of_cases.append(sweep.members)
                except UserError as error:
                    raise UserError(f"case {number}: {error}") from error
            Members.run_together(members_of_cases)
            results += [self._arrays(of_case, by_step=steps is not None) for of_case in answers]
        return results

    def sensitivity(
        self,
        column: str,
        positions: ArrayLike,
        fields: Arrays | None = None,
        parameters: Arrays | None = None,
        *,
        mesh: Any = None,
    ) -> dict[str, NDArray[np.float64]]:
        """Return how a ``column`` of the quantities changes when the walls move. The rest is as for ``predict``.

        For the C cells of the walls it gives ``pos`` and ``normal`` (C, D), and ``area`` and the column (C,). Moving
        each cell by d along its normal changes the column by the sum of its value times area times d.
        """
        check_sensitivities(self._predictor, [column])
        start = self._start(positions, fields, parameters, None, mesh)
        sweep = CaseSweep(self._predictor, start, Question(stepper=self._predictor.rollout_settings(None, None)))
        sweep.check(AS_IT_IS)
        sweep.warn_of(AS_IT_IS)
        _, arrays = wall_sensitivities(self._predictor, sweep.start_of({}), [column], sweep.quantities.lacking)
        return arrays | ({DOUBTFUL: np.array(1.0)} if sweep.is_doubtful(start.parameters) else {})

    def _start(
        self, positions: ArrayLike, fields: Arrays | None, parameters: Arrays | None, timestep: int | None, mesh: Any
    ) -> Start:
        predictor, spec = self._predictor, self._predictor.spec
        schedules = schedules_from(spec, predictor.completed(parameters or {}))
        if spec.motion:
            start = particle_start(spec, positions, fields or {})
        else:
            start = start_from_arrays(spec, positions, fields or {}, mesh, predictor.optional_regions)
        start = replace(start, timestep=start.timestep if timestep is None else timestep).with_schedules(schedules)
        unstated = set(predictor.legible) - set(parameters or ())
        return with_legible_parameters(spec, start, MeshedShape(spec, start), unstated)

    def _check_keys(self, case: Mapping[str, Any]) -> None:
        signature = inspect.signature(self.predict)
        try:
            signature.bind(**case)
        except TypeError as error:
            keys = ", ".join(signature.parameters)
            raise UserError(f"it must be a mapping that has positions. Its keys may be: {keys}.") from error

    def _sweep(self, steps: int | None, latent: bool | None, members: int | None, **case: Any) -> CaseSweep:
        """Return the question about one ``case``, which has the arguments of ``predict`` and may have a name."""
        predictor = self._predictor
        if steps is None:
            steps, latent = 1, False
        elif not self.history:
            raise UserError("the model is for steady data, so it has nothing to roll out. Use predict.")
        start = self._start(case["positions"], *map(case.get, ("fields", "parameters", "timestep", "mesh")))
        queries = None if case.get("queries") is None else as_positions(predictor.spec, "queries", case["queries"])
        question = Question(stepper=predictor.rollout_settings(latent, members), steps=steps, queries=queries)
        if "name" in case:
            start = replace(start, case=replace(start.case, name=case["name"]))
        return CaseSweep(predictor, start, question)

    def _arrays(self, by_design: Iterator[Iterator[Estimate]], *, by_step: bool) -> dict[str, NDArray[np.float64]]:
        (answers,) = map(list, by_design)
        names = [field + ending for field in self.fields for ending in ENDINGS if field + ending in answers[0].fields]
        fields = {name: np.stack([answer.fields[name] for answer in answers]) for name in names}
        rows = [answer.columns for answer in answers]
        columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[0]}
        if (marks := np.array([row.get(DOUBTFUL, 0.0) for row in rows])).any():
            columns[DOUBTFUL] = marks
        return {name: values if by_step else values[0] for name, values in (columns | fields).items()}
