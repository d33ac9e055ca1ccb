"""Fourier neural operators (Li et al. 2021). Their weights do not depend on the resolution of the grid."""

from typing import Annotated, Any, Literal

import torch
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.limits import MOST_WIDTH
from eddyform.core.schema import Bounds, Depth, NonNegativeFloat, Width
from eddyform.layers.convolutions import FourierLayer, convolution, shifted
from eddyform.models.contract import Offers, grid_of


class ConditionedFno(nn.Module):
    """PDEArena's FNO, in which the condition scales each of the ``modes`` frequencies of either sign per axis."""

    needs = Needs(state="grid", parameters=())
    offers = Offers(state="grid")

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        modes: Width,
        depth: Depth = 4,
    ) -> None:
        super().__init__()
        grid_of(spec)
        self.output_dim = dim
        ndim = spec.ndim
        layers = nn.ModuleList(
            nn.ModuleList([FourierLayer(ndim=ndim, dim=dim, modes=modes, cond_dim=cond_dim)]) for _ in range(depth)
        )
        self.model = nn.ModuleDict(
            {"conv_in1": convolution(ndim, input_dim, dim), "conv_in2": convolution(ndim, dim, dim), "layers": layers}
            | {f"conv_out{number}": convolution(ndim, dim, dim) for number in (1, 2)}
        )

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, *shape, input_dim] -> [B, *shape, dim]"""
        model, gelu = self.model, nn.functional.gelu
        grid = gelu(model["conv_in2"](gelu(model["conv_in1"](state.movedim(-1, 1)))))
        for layer in model["layers"].children():
            grid = layer.get_submodule("0")(grid, condition)
        return model["conv_out2"](gelu(model["conv_out1"](grid))).movedim(1, -1)


class LibraryFno(nn.Module):
    """neuraloperator's FNO, whose ``modes`` count the frequencies of both signs together. It adds the coordinates.

    ``factorization`` keeps ``rank`` of the spectral weights. A condition is added to its input.
    """

    needs = Needs(state="grid", parameters=())
    offers = Offers(state="grid")

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width = 86,
        modes: Annotated[int, Bounds(at_least=2, at_most=MOST_WIDTH)] = 32,
        depth: Depth = 4,
        norm: Literal["group_norm", "instance_norm"] | None = "group_norm",
        factorization: Literal["tucker", "cp", "tt"] | None = "tucker",
        rank: Annotated[float, Bounds(above=0, at_most=1)] = 0.4,
        domain_padding: NonNegativeFloat = 0.0,
    ) -> None:
        from neuralop.models import FNO  # takes two seconds to import

        class PlainFno(FNO):
            def state_dict(self, *arguments: Any, **options: Any) -> dict[str, Any]:
                """Leave out the constructor's arguments, whose functions only pickle could store."""
                return nn.Module.state_dict(self, *arguments, **options)

        super().__init__()
        grid_of(spec)
        self.output_dim = dim
        self.proj_in = LinearProjection(input_dim, dim)
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, dim)
        self.fno = PlainFno(
            n_modes=(modes,) * spec.ndim,
            in_channels=dim,
            hidden_channels=dim,
            out_channels=dim,
            n_layers=depth,
            channel_mlp_expansion=1.0,
            norm=norm,
            factorization=factorization,
            rank=rank,
            domain_padding=domain_padding or None,
        )
        # Loss scaling, clipping, Lion and the balancers need real parameters, so complex ones are kept as pairs.
        self._complex = [name for name, parameter in self.fno.named_parameters() if parameter.is_complex()]
        for parameter in map(self.fno.get_parameter, self._complex):
            parameter.data = torch.view_as_real(parameter.data.resolve_conj()).clone()

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, *shape, input_dim] -> [B, *shape, dim]"""
        grid = shifted(self.proj_in(state).movedim(-1, 1), self.cond_proj, condition)
        weights = {name: torch.view_as_complex(self.fno.get_parameter(name)) for name in self._complex}
        with torch.autocast(grid.device.type, enabled=False):  # there are no complex numbers in bf16
            return torch.func.functional_call(self.fno, weights, (grid.float(),)).movedim(1, -1)
