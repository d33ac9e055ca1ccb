"""A trained model, rebuilt from an export, that turns states into frames."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.graphs import connect
from eddyform.batch.natural_units import case_factors, of_one_case
from eddyform.batch.needs import stated_needs
from eddyform.batch.preparation import UserTransform
from eddyform.batch.spec import DataSpec
from eddyform.batch.supernodes import PickSupernodes
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import CheckpointError, DataError, SettingError, UserError
from eddyform.core.large import is_large
from eddyform.core.limits import MOST_FRAMES, MOST_MEMBERS
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.pipeline import Pipeline
from eddyform.engine.parts import load_weights
from eddyform.engine.weight_budget import within_memory
from eddyform.geometry.points import Points
from eddyform.inference.frames import DOUBTFUL, POSITION, SPREAD, VELOCITY, Frame, Parameters, named, physical_fields
from eddyform.inference.inputs.parameter_checks import check_signs, check_unchanged, shape_parameters
from eddyform.inference.inputs.state import State
from eddyform.inference.outputs.frame_file import joined_pieces
from eddyform.inference.pieces import PieceSamples
from eddyform.inference.samples import OneSample, carried_over, field_sample, keeping_rows, particle_sample
from eddyform.models.contract import offers_of, predict, provide_position_gradients
from eddyform.models.pod import PodModel
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, results_in_physical_units
from eddyform.schema.parser import Parser
from eddyform.schema.recipe import Recipe
from eddyform.sources.layout_parsing import parse_layout
from eddyform.store.export_file import Export, explaining_damage
from eddyform.tasks.members import has_members
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Intervals
from eddyform.trust.novelty import KnownCases

logger = logging.getLogger(__name__)


def rebuild_model(export: Export, trust_code: bool) -> nn.Module:
    """The model with its weights, on the CPU."""
    recipe = _parsed(export, trust_code, "model", export.architecture)
    # Loading leaves the caller's random numbers as they are.
    with torch.random.fork_rng(devices=[]), within_memory(("model",)):
        model: nn.Module = recipe.build({"spec": DataSpec.from_dict(export.spec)})
    for path, weights in export.weights.items():
        load_weights(model.get_submodule(path), weights, f"the model of {export.origin['run']}")
    provide_position_gradients(model)
    return model.eval().requires_grad_(False)


def _parsed(export: Export, trust_code: bool, role: str, node: Mapping[str, Any]) -> Recipe:
    parser = Parser(replace(REGISTRY, imports=trust_code))
    recipe = parser.parse_kind(node, role, (role,))
    if parser.problems:
        raise CheckpointError(f"cannot build the model of {export.origin['run']}: {parser.problems[0]}")
    return recipe


class Predictor:
    """A user's own model and transforms are code, which is imported only with ``trust_code``.

    Attributes:
        models: The ``model``, and then those of the other runs that it was calibrated with.
        needs: What the model states.
        layout: How the training set's files were read.
        steps: What prepares a sample. It ``has_own_steps`` if some of that is a user's code.
        parameters: Those of the training data that the model has ``read``, or that its scales and quantities need.
        optional_regions: The further regions that an input may lack.
        doubts: What makes all its predictions doubtful. Some of it shows only when a sample is prepared.
        intervals: Those of a calibrated model, and ``known`` the cases against which it measures novelty.
    """

    def __init__(self, export: Export, device: str | None, trust_code: bool) -> None:
        with nullcontext() if trust_code else explaining_damage(f"the export of {export.origin['run']}"):
            self._build(export, device, trust_code)

    def _build(self, export: Export, device: str | None, trust_code: bool) -> None:
        self.spec, self._device = DataSpec.from_dict(export.spec), _device(device)
        self._latent_by_default = export.unrolled_in_latent
        self._trained_in_latent = export.latent_rollouts or export.unrolled_in_latent
        calibration, preparation = export.calibration, export.preparation
        peers = calibration.peers if calibration else ()
        self.models = [rebuild_model(each, trust_code).to(self._device) for each in (export, *peers)]
        self.model, self.needs, self.quantities = self.models[0], stated_needs(self.models[0]), Quantities(self.spec)
        self.layout = parse_layout(export.layout, f"the model of {export.origin['run']}") if export.layout else None
        self._wrappers = [_parsed(export, trust_code, "sample_wrapper", node) for node in preparation.sample_wrappers]
        self.steps = preparation.prediction_steps(partial(_parsed, export, trust_code, "collator"))
        has_own_steps = any(isinstance(step, UserTransform) for step in self.steps)
        self.has_own_steps = has_own_steps or bool(self._wrappers)
        self.read = self.spec.parameters if has_own_steps or self.needs.parameters is None else self.needs.parameters
        self.parameters = tuple(dict.fromkeys((*self.read, *self.quantities.parameters)))
        self.optional_regions = offers_of(self.model).optional_regions
        self.has_independent_queries = all(offers_of(model).independent_queries for model in self.models)
        self.doubts: list[str] = []
        self.intervals: Intervals | None = None
        self.known: KnownCases | None = None
        if calibration is not None and calibration.intervals:
            self.intervals = Intervals(**calibration.intervals)
            self.known = KnownCases.from_tensors(self.spec, calibration.known_cases)

    def completed(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """With a value from the training range for each that is missing and that the model does not read."""
        unread = (name for name in self.spec.parameters if name not in self.parameters)
        return {name: self.spec.ranges.get(name, (0.0,))[0] for name in unread} | dict(parameters)

    def rollout_settings(self, latent: bool | None, members: int | None) -> RolloutSettings:
        """What is not given is as the model was calibrated, or else as it was trained."""
        if self.intervals is not None:
            members = self.intervals.members if members is None else members
        latent = self._latent_by_default if latent is None else latent
        return RolloutSettings(mode="latent" if latent else "autoregressive", members=members)

    def check(self, steps: int, queries: Tensor | None, stepper: RolloutSettings) -> None:
        """Raise if the model cannot be asked in this way."""
        spec, model, latent, members = self.spec, self.model, stepper.mode == "latent", stepper.members
        if members is not None:
            self._check_members(members)
        if not spec.history and (steps != 1 or latent):
            raise UserError("the model is for steady data, so it has nothing to roll out. Leave out the steps.")
        if not isinstance(steps, Integral) or steps < 1:
            raise UserError(f"a rollout needs at least one step, and a whole number of them, not {steps}.")
        if steps > MOST_FRAMES:
            raise UserError(f"a rollout can have {MOST_FRAMES:,} steps, not {steps:,}. Ask for fewer.")
        if spec.motion and queries is not None:
            raise UserError("a model of particles predicts where they go. Leave out the queries.")
        if "mesh" in self.needs.edges and queries is not None:
            raise UserError("a model that follows the mesh's edges predicts at its points. Leave out the queries.")
        if latent:
            try:
                stepper.check(model, spec)
            except SettingError as error:
                raise UserError(error.message) from error

    def drifts(self, stepper: RolloutSettings) -> bool:
        """Return whether this is a latent rollout of a model that was not trained for one."""
        return stepper.mode == "latent" and not self._trained_in_latent

    def check_designs(self, state: State, designs: Sequence[Parameters], name: str, *, moves: bool = False) -> None:
        """Raise if one of the ``designs`` would get a wrong answer. ``moves`` says that the mesh follows them."""
        check_signs(self.spec, self.read, designs, name)
        if not moves:
            remedy = "Give a case that is meshed with that value"
            remedy += ", or give the values as --designs." if isinstance(self.model, PodModel) else "."
            why = f"it describes the shape, and the mesh would stay as it is. {remedy}"
            check_unchanged(state, shape_parameters(self.spec), designs, name, why)
        unread = [parameter for parameter in self.spec.parameters if parameter not in self.parameters]
        why = "the model is not conditioned on it. Leave it out, or train a model that is."
        check_unchanged(state, unread, designs, name, why)
        if isinstance(self.model, PodModel) and not moves:
            for design in designs if self.model.has_moving_points else designs[:1]:
                self._check_own_mesh(self.model, state, {**state.parameters, **design}, name)

    def _check_own_mesh(self, model: PodModel, state: State, parameters: Parameters, name: str) -> None:
        regions = {QUERIES: state} | dict(state.regions)
        given = {region: self.spec.place(part.positions).to(self._device) for region, part in regions.items()}
        if not model.was_fitted_on(given, self.spec.conditions(parameters)):
            raise DataError(
                f"{name}: pod_model knows only the mesh of its training cases, and with these parameters this is "
                "another. For other points of the same shape, give that mesh and ask for them as queries. For other "
                "shapes, train a slice_model."
            )

    def check_scales(self, parameters: Parameters, name: str) -> None:
        """``name`` is what messages call the input."""
        spec = self.spec
        for scale in {scale for own in (spec, *spec.regions.values()) for scale in own.scales.values()}:
            unit = case_factors({"": scale}, [""], parameters)
            if spec.history and not unit.all():
                raise DataError(f"{name}: the scale {scale} is 0, and the frames are divided by it. Correct it.")
            if not unit.isfinite().all():
                raise DataError(f"{name}: the scale {scale} is not a finite number. Correct the parameters in it.")

    def _check_members(self, members: int) -> None:
        if not (self.spec.history and has_members(self.model)):
            raise UserError("only a model of data in time that was trained with noise_dim has members. Leave them out.")
        if not isinstance(members, Integral) or not 2 <= members <= MOST_MEMBERS:
            raise UserError(f"an ensemble has 2 to {MOST_MEMBERS:,} members, not {members}.")
        fields = self.spec.grouped(self.spec.fields)
        if taken := [name + SPREAD for name in fields if name + SPREAD in fields]:
            raise UserError(
                f"the model predicts a field '{taken[0]}', which is the name of a spread. Leave out members."
            )

    def present(self, state: State, queries: Tensor | None, name: str) -> Iterator[list[Frame]]:
        """The newest frame of a transient ``state``, laid out like one step of ``members`` with one member."""
        if queries is not None or self.spec.motion or not is_large(len(state.positions)):
            yield [self._newest(state, queries)]
            return
        fields, points = self.spec.grouped(self.spec.fields), len(state.positions)
        yield from joined_pieces(lambda rows: iter([[self._newest(state.at(rows), None)]]), points, fields, name)

    def _newest(self, state: State, queries: Tensor | None) -> Frame:
        if self.spec.motion is not None:
            points = particle_sample(self.spec, state).queries
            assert points.values is not None
            return self._physical(torch.cat([points.values[:, -self.spec.ndim :], points.pos], dim=1), state.parameters)
        assert state.frames is not None
        mesh = Points(self.spec.place(state.positions), state.frames[:, -1].double(), (len(state.positions),))
        values = (mesh if queries is None else carried_over(mesh, self.spec.place(queries))).values
        assert values is not None
        return named(self.spec, values)

    @torch.no_grad()  # models decode in chunks, and let go of what they have computed, only without gradients
    def members(
        self, state: State, steps: int, queries: Tensor | None, stepper: RolloutSettings, name: str
    ) -> Iterator[list[Frame]]:
        """At each step the frame of each member of the ensemble, which for a single model is one."""
        wanted = state.positions.shape[-2] if queries is None else len(queries)
        if is_large(wanted) and self._answers_in_pieces(state):
            samples = PieceSamples(self.spec, state, queries, steps, self.needs)

            def at(rows: slice) -> Iterator[list[Frame]]:
                batch = self._through_steps(samples(rows), state, steps)
                return self._frames(batch, state.parameters, steps, stepper, rows.stop - rows.start)

            frames = joined_pieces(at, wanted, self.spec.grouped(self.spec.fields), name)
        else:
            frames = self._frames(self.prepared(state, steps, queries), state.parameters, steps, stepper, wanted)
        is_finite = True
        for step, members in enumerate(frames, start=1):
            if is_finite and not all(np.isfinite(own).all() for member in members for own in member.values()):
                logger.warning(f"{name}: the prediction has diverged, and is not finite from step {step} on")
                is_finite = False
            yield members

    def _answers_in_pieces(self, state: State) -> bool:
        """Whether the model sees only some points of ``state``, and its answer at one query depends on no other."""
        sees_a_few = self.spec.motion is None and (self.spec.num_inputs or math.inf) < len(state.positions)
        return sees_a_few and not self.has_own_steps and self.has_independent_queries

    def _frames(
        self, batch: Batch, parameters: Parameters, steps: int, stepper: RolloutSettings, wanted: int
    ) -> Iterator[list[Frame]]:
        """At each step the members, at the last ``wanted`` queries of a batch of one."""
        if not self.spec.history:
            return iter(self.steady_members(batch, [parameters], wanted))
        batch = batch.to(self._device)
        rollouts = [stepper.ensemble(model, self.spec, batch, steps) for model in self.models]
        return (
            [self._physical(_last(rows, wanted), parameters) for rows in torch.cat(own)]
            for own in zip(*rollouts, strict=True)
        )

    @torch.no_grad()
    def steady_members(self, batch: Batch, parameters: Sequence[Parameters], wanted: int) -> list[list[Frame]]:
        """For each of the batch's samples, which are of one size: its members, at its last ``wanted`` queries."""
        batch, samples = batch.to(self._device), [list[Frame]() for _ in parameters]
        for model in self.models:
            parts = {name: rows.cpu().tensor_split(len(batch)) for name, rows in predict(model, batch).items()}
            for number, (members, own) in enumerate(zip(samples, parameters, strict=True)):
                members.append(self._steady_frame({name: rows[number] for name, rows in parts.items()}, own, wanted))
        return samples

    def _steady_frame(self, predicted: dict[str, Tensor], parameters: Parameters, wanted: int) -> Frame:
        frame = self._physical(_last(predicted.pop(QUERIES), wanted), parameters)
        if RESULTS in predicted:
            rows = predicted.pop(RESULTS).double()
            results = results_in_physical_units(self.quantities, rows, of_one_case(parameters))
            frame |= {f"{RESULTS}/{result}": values.numpy() for result, values in results.items()}
        for region, rows in predicted.items():
            fields = physical_fields(self.spec.regions[region], rows, parameters)
            frame |= {f"{region}/{field}": values for field, values in fields.items()}
        return frame

    def prepared(self, state: State, steps: int, queries: Tensor | None) -> Batch:
        """The batch of one that the model is given, on the CPU."""
        spec = self.spec
        sample = particle_sample(spec, state) if spec.motion else field_sample(spec, state, queries, steps, self.needs)
        return self._through_steps(sample, state, steps)

    def _through_steps(self, sample: Batch, state: State, steps: int) -> Batch:
        dataset: Dataset = OneSample(self.spec, sample, state)
        if self._wrappers:
            from eddyform.upt.sample_wrappers import with_sample_wrappers  # kappadata takes seconds to import

            dataset = with_sample_wrappers(dataset, self._wrappers)
        preparation = [keeping_rows(step, self._doubt, is_rollout=steps > 1) for step in self.steps]
        batch = Pipeline(dataset, preparation).sample(0, PREDICTION_DRAW)
        if not (batch.target == 1).all():
            raise UserError(
                "a transform or wrapper of the run changes the target, and a prediction cannot be changed back. "
                "Train with scales in its place, or give it to the training set alone if it is augmentation."
            )
        if self.needs.supernodes and batch.supernodes is None:  # a user's dataset drew them, or version 1 lost how
            self._doubt("nothing says how this model's supernodes are drawn, so every point is one")
            batch = PickSupernodes()(batch, [PREDICTION_DRAW])
        # Edges from the grid are left to the decoder, which takes the queries in chunks.
        return connect(batch, [name for name in self.needs.edges if name != "from_grid"])

    def _doubt(self, sentence: str) -> None:
        if sentence not in self.doubts:
            self.doubts.append(sentence)
            logger.warning(f"{sentence}. Its answers are marked as {DOUBTFUL}")

    def _physical(self, frame: Tensor, parameters: Parameters) -> Frame:
        spec = self.spec
        if spec.motion is None:
            return physical_fields(spec, frame, parameters)
        velocity, pos = frame.double().chunk(2, dim=1)
        velocity = spec.normalizer.decode(velocity) / spec.motion.frame_time
        return {POSITION: spec.locate(pos).numpy(), VELOCITY: velocity.numpy()}


def _last(rows: Tensor, wanted: int) -> Tensor:
    if len(rows) < wanted:
        raise UserError(f"the model gave {len(rows)} values for {wanted} points. It must answer at batch.queries.")
    return rows[-wanted:].cpu()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"the device '{name}' is not available. Use cpu, or a GPU such as cuda:0.") from error
    return device
