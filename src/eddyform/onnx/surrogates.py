"""The graphs of ``surrogate_model``: on the data's own grid, or on a mesh by way of a grid or of supernodes."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.supernodes import PickSupernodes
from eddyform.cases import bounded_shape
from eddyform.cases.case import MAIN, Boundary, Geometry, Region, Sites
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.geometry.grid import Grid
from eddyform.inference.predictor import Predictor
from eddyform.layers.convolutions import SpectralConvolution
from eddyform.models.contract import decoded
from eddyform.models.interpolation import InterpolatingDecoder, InterpolatingEncoder
from eddyform.models.surrogate import Surrogate
from eddyform.onnx.graph import NEXT, OUTLINE, POSITIONS, WALLS, Graph, Input, Tensors, by_channel, facets_of
from eddyform.onnx.orienting import areas_at
from eddyform.onnx.spectral import RealSpectralConvolution

_STATE = "state"
_KEYS_OF_UNNAMED = {bounded_shape.HOLES: WALLS, bounded_shape.OUTLINE: OUTLINE}


class _SurrogateGraph(Graph):
    """Takes one step of data in time. Its outputs are the inputs of the next step."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        assert isinstance(predictor.model, Surrogate)
        self.model = copy.deepcopy(predictor.model)
        for module in list(self.model.modules()):
            for name, child in list(module.named_children()):
                if isinstance(child, SpectralConvolution):
                    module.add_module(name, RealSpectralConvolution(child))
        self._prefix = NEXT if self.spec.history else ""


class OwnGridGraph(_SurrogateGraph):
    """Runs an FNO on the input's own grid, of any size."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.declare_region(MAIN, tuple(f"points along {axis}" for axis in "xyz"[: self.spec.ndim]))

    def outputs(self, batch: Batch, given: Tensors) -> dict[str, Tensor]:
        model, shape = self.model, given[POSITIONS].shape[:-1]
        encoder, decoder = model.get_submodule("encoder"), model.decoder
        assert isinstance(encoder, InterpolatingEncoder) and isinstance(decoder, InterpolatingDecoder)
        state = encoder.embedded(batch.inputs.channels, batch.inputs.pos).reshape(1, *shape, -1)
        state = model.process(state, batch, model.condition(batch))
        fields = self.physical_fields(batch, QUERIES, decoder.fields_from(state.flatten(0, -2), batch))
        return {self._prefix + name: values.reshape(*shape, *values.shape[1:]) for name, values in fields.items()}


class MeshGraph(_SurrogateGraph):
    """Takes any points, and the boundaries. A model that was trained on latent rollouts also hands on its state."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        spec = self.spec
        self._grid = Grid(spec.grid.shape, spec.grid.bounds) if spec.grid and predictor.needs.grid else None
        self._steps = predictor.steps if predictor.needs.supernodes else []
        counts = [step.num_supernodes or 0 for step in self._steps if isinstance(step, PickSupernodes)]
        self.fewest_points = max(counts, default=0)
        self._on_nodes = bool(spec.walls and spec.walls.has_points_on_walls)
        self._keys = {name: _KEYS_OF_UNNAMED.get(name, name) for name in spec.boundaries}
        self.declare_region(MAIN, ("points",))
        for name, key in self._keys.items():
            self.declare_facets(key)
            fields, axes = self._fields_from_files(name), (f"{key}/points",)
            if fields or self._on_nodes or spec.ndim == 3:
                meaning = "Its nodes" if self._on_nodes else "The centres of its faces"
                self.declare(f"{key}/{POSITIONS}", Input((*axes, spec.ndim), meaning))
            self.declare_fields(fields, f"{key}/", axes, "What is given there now")
            self.declare_fields(fields, f"{NEXT}{key}/", axes, "What is given there one step later")
        self._is_latent = predictor.rollout_settings(None, None).mode == "latent"
        if self._is_latent:
            width, meaning = self.model.latent.output_dim, "next/state of the step before. Zeros begin a rollout"
            assert isinstance(width, int)
            shape = self._grid.shape if self._grid else counts[-1:]
            self.declare(_STATE, Input((*shape, width), meaning, torch.float32))

    def geometry(self, given: Tensors) -> Geometry:
        walls, boundaries = self.spec.walls.regions if self.spec.walls else (), {}
        for name, key in self._keys.items():
            facets = facets_of(given, key)
            sites = Sites(positions=facets.centres, vectors=facets.vectors)
            if (positions := given.get(f"{key}/{POSITIONS}")) is not None:
                sites = Sites(positions=positions, vectors=areas_at(facets, positions)[1])
            boundaries[name] = Boundary(facets=facets, is_wall=name in walls, sites=sites)
        others = [key for name, key in self._keys.items() if name not in walls and self._on_nodes]
        return Geometry(boundaries=boundaries, outlines=[facets_of(given, *others)] if others else [])

    def boundary_values(self, given: Tensors, name: str) -> Region:
        fields, key = self._fields_from_files(name), self._keys[name]
        positions = given[f"{key}/{POSITIONS}"]
        now, later = (by_channel(fields, given, f"{when}{key}/", positions.shape[:1]) for when in ("", NEXT))

        def frame(step: int) -> Tensor:
            return torch.stack(list((later if step > self._now else now).values()), dim=1)

        return Region(channels=tuple(now), num_frames=self._now + 2, positions=lambda: positions, frame=frame)

    def outputs(self, batch: Batch, given: Tensors) -> dict[str, Tensor]:
        model, batch = self.model, replace(batch, grid=self._grid, space=self.spec.search_space, memo={})
        for step in self._steps:
            batch = step(batch, [PREDICTION_DRAW])
        condition = model.condition(batch)
        state = model.encode(batch, condition)
        if self._is_latent:
            state = torch.where(given[_STATE].abs().flatten().amax(dim=0) == 0, state, given[_STATE][None])
        state = model.process(state, batch, condition)
        outputs = self.physical_fields(batch, QUERIES, decoded(model, state, batch, condition))
        if self._is_latent:
            outputs[_STATE] = state[0]
        return {self._prefix + name: values for name, values in outputs.items()}

    def _fields_from_files(self, boundary: str) -> dict[str, tuple[str, ...]]:
        values = self.spec.boundaries[boundary].given
        return self.spec.grouped([channel for channel, value in values.items() if value == FROM_FILES])
