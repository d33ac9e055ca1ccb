"""The graphs of ``surrogate_model``: on the data's own grid, or on a mesh by way of a grid or of supernodes."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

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

_STATE = "state"
_KEYS_OF_UNNAMED = {bounded_shape.HOLES: WALLS, bounded_shape.OUTLINE: OUTLINE}

Complex = tuple[Tensor, Tensor]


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


class RealSpectralConvolution(nn.Module):
    """Computes a Fourier ``layer`` by products with sines and cosines, since ONNX has no complex numbers.

    It takes a grid of any size, and is cheap, as it transforms only the kept modes.
    """

    def __init__(self, layer: SpectralConvolution) -> None:
        super().__init__()
        self.layer, self._modes, self._ndim = layer, layer.modes[0], len(layer.modes)

    def forward(self, grid: Tensor, condition: Tensor | None) -> Tensor:
        """[B, dim, *shape] -> [B, dim, *shape]"""
        layer, corners = self.layer, range(2 ** (self._ndim - 1))
        waves = [self._waves(size, is_last=axis == self._ndim - 1) for axis, size in enumerate(grid.shape[2:])]
        spectrum = grid, torch.zeros_like(grid)
        for axis, (cosines, sines, _) in reversed(list(enumerate(waves, start=2))):
            spectrum = _along(spectrum, axis, (cosines, -sines))
        if layer.cond_emb is not None and condition is not None:
            pairs = layer.cond_emb(condition).reshape(1, 1, *layer.modes, len(corners), 2)
            spectrum = _product(spectrum, self._joined([pairs[..., number, :] for number in corners]))
        weights = self._joined([layer.get_parameter(f"weights{number + 1}") for number in corners])
        real, imaginary = _product((spectrum[0][0, :, None], spectrum[1][0, :, None]), weights)
        spectrum = real.sum(dim=0, keepdim=True), imaginary.sum(dim=0, keepdim=True)
        for axis, (cosines, sines, shares) in enumerate(waves, start=2):
            spectrum = _along(spectrum, axis, ((cosines * shares).T, (sines * shares).T))
        return spectrum[0]

    def _waves(self, size: int, *, is_last: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the cosines and the sines [size, modes], and each mode's weight [modes] in the inverse transform."""
        places, modes = torch.arange(size), torch.arange(self._modes)
        count = places.amax(dim=0) + 1
        if is_last:  # each of its modes also stands for the negative one, unless it is that itself
            shares = (2 * modes <= count).float() * torch.where((modes == 0) | (2 * modes == count), 1.0, 2.0)
        else:
            modes = torch.cat([modes, modes - self._modes])
            shares = ((modes < count // 2) & (modes >= -(count // 2))).float()
        phases = ((places[:, None] * modes) % count).float() * (2 * math.pi / count.float())
        return phases.cos(), phases.sin(), shares / count.float()

    def _joined(self, corners: list[Tensor]) -> Complex:
        """Join the spectrum's ``corners`` [a, b, *modes, 2], with the negative modes after the positive ones."""
        for axis in reversed(range(2, self._ndim + 1)):
            corners = [torch.cat(corners[first : first + 2], dim=axis) for first in range(0, len(corners), 2)]
        return corners[0][..., 0], corners[0][..., 1]


def _product(first: Complex, second: Complex) -> Complex:
    return first[0] * second[0] - first[1] * second[1], first[0] * second[1] + first[1] * second[0]


def _along(values: Complex, axis: int, matrix: Complex) -> Complex:
    real, imaginary = (part.movedim(axis, -1) for part in values)
    products = real @ matrix[0] - imaginary @ matrix[1], real @ matrix[1] + imaginary @ matrix[0]
    return products[0].movedim(-1, axis), products[1].movedim(-1, axis)
