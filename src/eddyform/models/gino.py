"""Onto a grid and off it again, by graph neural operators (Li et al. 2023, GINO)."""

from typing import Literal

from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import edges_of
from eddyform.batch.needs import EdgeSet, Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.schema import NonNegativeFloat, Width
from eddyform.layers.blocks import mlp
from eddyform.layers.channel_names import reading
from eddyform.layers.messages import Messages
from eddyform.models.contract import Cycles, Offers, grid_of, position_embedding
from eddyform.models.shortcuts import Shortcuts


class _Operator(nn.Module):
    """The mean message along one graph. It also holds the ``layers`` that checkpoints file under its name."""

    def __init__(
        self, graph: EdgeSet, spec: DataSpec, dim: int, cycles: float | None, relative: bool, **layers: nn.Module
    ) -> None:
        super().__init__()
        grid_of(spec)
        self._graph = graph
        self.pos_embed = position_embedding(dim, spec, cycles, "dim" if graph == "to_grid" else "hidden_dim")
        self.message = Messages(dim)
        self.relative_proj = nn.Linear(spec.ndim, 2 * dim, bias=False) if relative else None
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, batch: Batch, sent: Tensor, receiving: Tensor) -> Tensor:
        edges = edges_of(batch, self._graph)
        bias = None if self.relative_proj is None else self.relative_proj(batch.offsets(edges))
        return self.message(sent, receiving, edges.receivers, edges.senders, bias)


class GinoEncoder(nn.Module):
    """Each grid point averages messages from the inputs within the radius, and is zero where there are none."""

    needs = Needs(edges=("to_grid",), grid=True, parameters=())
    offers = Offers(state="grid")

    def __init__(
        self, *, spec: DataSpec, dim: Width, relative_positions: bool = False, position_cycles: Cycles | None = None
    ) -> None:
        super().__init__()
        self.output_dim = dim
        inputs = {}
        if spec.input_dim:
            inputs["input_proj"] = reading(mlp([spec.input_dim, dim, dim, dim]), spec.input_names)
        self.embed = _Operator("to_grid", spec, dim, position_cycles, relative_positions, **inputs)

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the features [B, *shape, dim]."""
        sent, grid = self.embed.pos_embed(batch.inputs.pos), batch.require_grid()
        if (values := batch.inputs.channels) is not None:
            sent = sent + self.embed.get_submodule("input_proj")(values)
        cells = self.embed.pos_embed(grid.positions(sent.device)).repeat(len(batch), 1)
        return self.embed(batch, sent, cells).reshape(len(batch), *grid.shape, -1)


class GinoSdfEncoder(nn.Module):
    """Each grid point averages messages that see its signed distance and the positions of the inputs near it."""

    needs = Needs(edges=("to_grid",), grid=True, parameters=())
    offers = Offers(state="grid")

    def __init__(
        self, *, spec: DataSpec, dim: Width, relative_positions: bool = False, position_cycles: Cycles | None = None
    ) -> None:
        super().__init__()
        grid_of(spec, filled=True)
        self.output_dim = dim
        distances = mlp([spec.grid_channels, dim, dim])
        self.mesh_to_grid = _Operator("to_grid", spec, dim, position_cycles, relative_positions, sdf_embed=distances)

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the features [B, *shape, dim]."""
        operator, grid = self.mesh_to_grid, batch.require_grid()
        cells = operator.get_submodule("sdf_embed")(batch.grid_values().flatten(1, -2))
        cells = (cells + operator.pos_embed(grid.positions(cells.device))).flatten(0, 1)
        return operator(batch, operator.pos_embed(batch.inputs.pos), cells).reshape(len(batch), *grid.shape, -1)


class GinoDecoder(nn.Module):
    """Each query averages messages from the grid points within the radius, which must span a cell of the grid."""

    needs = Needs(edges=("from_grid",), state="grid", parameters=())

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        hidden_dim: Width,
        clamp: NonNegativeFloat | None = None,
        clamp_mode: Literal["log"] = "log",
        relative_positions: bool = False,
        position_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        self.shortcuts = Shortcuts(spec, point_skip, residual_output, clamp)
        self.needs = self.shortcuts.added_to(self.needs)
        pred = self.shortcuts.as_output(mlp([hidden_dim, hidden_dim, spec.output_dim]))
        ends = {"proj": nn.Linear(input_dim, hidden_dim), "pred": pred}
        self.grid_to_mesh = _Operator("from_grid", spec, hidden_dim, position_cycles, relative_positions, **ends)
        self.skip_proj = self.shortcuts.skip_projection(hidden_dim)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, *shape, input_dim] -> [Q, C]"""
        operator, queries = self.grid_to_mesh, batch.queries
        features = self.shortcuts.add_skip(operator.pos_embed(queries.pos), self.skip_proj, queries)
        features = operator(batch, operator.get_submodule("proj")(state.flatten(0, -2)), features)
        return self.shortcuts.finish(operator.get_submodule("pred")(features), queries)
