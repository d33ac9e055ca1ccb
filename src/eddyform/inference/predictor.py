"""A trained model, rebuilt from an export, that turns states into frames."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import CheckpointError, SettingError, UserError
from eddyform.core.limits import MOST_FRAMES
from eddyform.core.parser import Parser
from eddyform.data.graphs import SUPERNODES, graphs_of
from eddyform.data.points import Points
from eddyform.data.spec import DataSpec
from eddyform.engine.parts import load_weights
from eddyform.inference.batches import as_in_training, carried_over, field_batch, particle_batch
from eddyform.inference.ranges import unfamiliar
from eddyform.inference.state import State, grouped
from eddyform.layers.linear import use_fastest_linear
from eddyform.models.surrogate import Surrogate
from eddyform.store.export_file import Export
from eddyform.tasks.rollout import Stepper

logger = logging.getLogger(__name__)

POSITION, VELOCITY = "position", "velocity"
Frame = dict[str, NDArray[np.float64]]
"""Physical values by field: [N], or [N, k] for a vector. Particles have a position and a velocity."""


class Predictor:
    """A model of the user's own is code, which is imported only with ``trust_code``.

    Attributes:
        parameters: Those of the training data that the model reads.
    """

    def __init__(self, export: Export, device: str | None, trust_code: bool) -> None:
        self.spec, self._regime = DataSpec.from_dict(export.spec), export.regime
        self._device = _device(device)
        origin = f"the model of {export.origin['run']}"
        parser = Parser(replace(REGISTRY, imports=trust_code))
        recipe = parser.parse_kind(export.architecture, "model", ("model",))
        if parser.problems:
            raise CheckpointError(f"cannot build {origin}: {parser.problems[0]}")
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers as they are
            model: nn.Module = recipe.build({"spec": self.spec})
        for path, weights in export.weights.items():
            load_weights(model.get_submodule(path), weights, origin)
        self._model = model.eval().requires_grad_(False).to(self._device)
        use_fastest_linear(self._model)
        self.parameters = getattr(model, "parameter_names", self.spec.parameters)
        built_in = all(type(part).__module__.startswith("eddyform.") for part in model.children())
        if built_in and isinstance(model, Surrogate):
            self.parameters = getattr(model.conditioner, "parameter_names", ())

    def completed(self, parameters: Mapping[str, float]) -> dict[str, float]:
        """With a value from the training range for each that is missing and that the model does not read."""
        unread = (name for name in self.spec.parameters if name not in self.parameters)
        return {name: self.spec.ranges.get(name, (0.0,))[0] for name in unread} | dict(parameters)

    def frames(
        self, state: State, steps: int, queries: Tensor | None, latent: bool | None, name: str
    ) -> Iterator[Frame]:
        """``name`` is what warnings call the input. Mistakes raise at once, not at the first frame."""
        latent = self._regime.unrolled_in_latent if latent is None else latent
        spec, model, stepper = self.spec, self._model, Stepper(mode="latent" if latent else "image")
        if not spec.history and (steps != 1 or latent):
            raise UserError("the model is for steady data, so it has nothing to roll out. Leave out the steps.")
        if not isinstance(steps, Integral) or steps < 1:
            raise UserError(f"a rollout needs at least one step, and a whole number of them, not {steps}.")
        if steps > MOST_FRAMES:
            raise UserError(f"a rollout can have {MOST_FRAMES:,} steps, not {steps:,}. Ask for fewer.")
        if spec.motion and queries is not None:
            raise UserError("a model of particles predicts where they go. Leave out the queries.")
        if latent:
            try:
                stepper.check(model, spec)
            except SettingError as error:
                raise UserError(error.message) from error
            if not (self._regime.latent_rollouts or self._regime.unrolled_in_latent):
                logger.warning("the model was not trained for latent rollouts, so this one will drift")
        for sentence in unfamiliar(spec, state):
            logger.warning(f"{name}: {sentence}. Check the units; the prediction may be far off")
        return self._frames(state, steps, queries, stepper, name)

    def present(self, state: State, queries: Tensor | None) -> Frame:
        """The newest frame of a transient ``state``, laid out like those that follow it."""
        if self.spec.motion is not None:
            points = particle_batch(self.spec, state).queries
            assert points.values is not None
            return self._physical(torch.cat([points.values[:, -self.spec.ndim :], points.pos], dim=1))
        assert state.frames is not None
        mesh = Points(self.spec.place(state.positions), state.frames[:, -1], (len(state.positions),))
        values = (mesh if queries is None else carried_over(mesh, self.spec.place(queries))).values
        assert values is not None
        return self._named(values)

    @torch.no_grad()  # models decode in chunks, and let go of what they have computed, only without gradients
    def _frames(self, state: State, steps: int, queries: Tensor | None, stepper: Stepper, name: str) -> Iterator[Frame]:
        spec, model = self.spec, self._model
        if spec.motion is None:
            any_resolution = not any(getattr(part, "keeps_resolution", False) for part in model.children())
            batch = field_batch(spec, state, queries, steps, any_resolution)
        else:
            batch = particle_batch(spec, state)
        batch = as_in_training(batch, spec, self._regime, state, SUPERNODES in graphs_of(model)).to(self._device)
        frames = stepper.frames(model, spec, batch, steps) if spec.history else [model(batch)]
        wanted, finite = state.positions.shape[-2] if queries is None else len(queries), True
        for step, frame in enumerate(frames, start=1):
            if finite and not (finite := bool(frame.isfinite().all())):
                logger.warning(f"{name}: the prediction has diverged, and is not finite from step {step} on")
            yield self._physical(frame[-wanted:].cpu())

    def _physical(self, frame: Tensor) -> Frame:
        spec = self.spec
        if spec.motion is None:
            return self._named(spec.normalizer.decode(frame.double()))
        velocity, pos = frame.double().chunk(2, dim=1)
        velocity = spec.normalizer.decode(velocity) / spec.motion.frame_time
        return {POSITION: spec.locate(pos).numpy(), VELOCITY: velocity.numpy()}

    def _named(self, values: Tensor) -> Frame:
        fields = self.spec.fields
        columns = {name: list(map(fields.index, own)) for name, own in grouped(self.spec, fields).items()}
        return {name: values[:, own].squeeze(1).numpy() for name, own in columns.items()}


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"the device '{name}' is not available. Use cpu, or a GPU such as cuda:0.") from error
    return device
