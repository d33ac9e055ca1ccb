"""The timestep and the parameters of a case, as one vector that modulates every attention block."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from eddyform.batch.batch import DATASET, MEMBER, PREVIOUS
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.limits import MOST_WIDTH
from eddyform.core.schema import Bounds, Width
from eddyform.layers.blocks import InitScheme, PositionEmbedding, mlp
from eddyform.layers.channel_names import name_axis, reading
from eddyform.models.contract import Offers, parameters_to_read

_SHIFTS, _FIRST_NOISE = "dataset_shifts", 0.1
_MASK, _MIXERS = 2**32 - 1, (0x21F0AAAD, 0x735A2D97)  # both are under 2**31, so no product leaves 63 bits


class Conditioner(nn.Module):
    """Sums an MLP of sinusoidal features for the timestep and for each of ``parameters``, as in PDEArena.

    ``cond_dim`` defaults to 4 * ``dim``.
    """

    needs = Needs()
    timestep_embed: Tensor

    def __init__(
        self,
        *,
        spec: DataSpec,
        dim: Annotated[int, Bounds(at_least=2, at_most=MOST_WIDTH)],
        cond_dim: Width | None = None,
        parameters: Sequence[str] = (),
        init_weights: InitScheme = "xavier_uniform",
    ) -> None:
        super().__init__()
        self.output_dim = cond_dim or 4 * dim
        self._dim = dim
        self.parameter_names = parameters_to_read(spec, parameters)
        self.needs = Needs(parameters=self.parameter_names)
        # Checkpoints hold this table, but it is a formula: computing it on demand lets rollouts outlast the data.
        self.register_buffer("timestep_embed", self._timestep_features(torch.arange(spec.num_timesteps)))
        self.register_load_state_dict_pre_hook(_keep_timestep_table)
        for name in ("timestep", *parameters):
            if name != "timestep":
                self.add_module(f"{name}_embed", PositionEmbedding(dim, ndim=1))
            self.add_module(f"{name}_mlp", mlp([dim, 4 * dim, self.output_dim], init_weights).append(nn.GELU()))

    def forward(self, conditions: Mapping[str, Tensor]) -> Tensor:
        """[B] each -> [B, output_dim]"""
        total = self.get_submodule("timestep_mlp")(self._timestep_features(conditions["timestep"]))
        for name in self.parameter_names:
            features = self.get_submodule(f"{name}_embed")(conditions[name][:, None])
            total = total + self.get_submodule(f"{name}_mlp")(features)
        return total

    def _timestep_features(self, timesteps: Tensor) -> Tensor:
        half = self._dim // 2
        exponents = torch.arange(half, dtype=torch.float64, device=timesteps.device) / half
        phases = timesteps[:, None] * 10000.0**-exponents
        return nn.functional.pad(torch.cat([phases.sin(), phases.cos()], dim=1).float(), (0, self._dim % 2))


class Conditioned(nn.Module):
    """The base of a module that is a ``ParameterConditioner``, or may hold one."""

    def complete_weights(self, weights: Mapping[str, Tensor], origin: str) -> Mapping[str, Tensor]:
        """Fit ``weights`` for fine-tuning as an ensemble, or on another mixture of datasets or none."""
        fresh = {key: rows for key, rows in self.state_dict().items() if key.endswith(("noise_proj.weight", _SHIFTS))}
        fitting = {key for key in weights if key in fresh and weights[key].shape == fresh[key].shape}
        return fresh | {key: rows for key, rows in weights.items() if key in fitting or not key.endswith(_SHIFTS)}


class ParameterConditioner(Conditioned):
    """An MLP of the case's ``parameters``, by default all of them, without the timestep.

    It is smooth in them, so it carries over to new values from far fewer cases than sinusoidal features do. Of a
    parameter that changes in time it reads the values at both ends of the step. It also tells the datasets of a mixture
    apart. With ``noise_dim`` it adds as many random numbers for each member and step, which makes an ensemble.
    """

    needs = Needs()
    middle: Tensor
    spread: Tensor

    def __init__(
        self, *, spec: DataSpec, dim: Width, parameters: Sequence[str] | None = None, noise_dim: Width | None = None
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.parameter_names = parameters_to_read(spec, parameters)
        if not (self.parameter_names or noise_dim or spec.mixed_with):
            raise SettingError("parameters", "there are none to condition on. Remove the conditioner.")
        self.needs = Needs(parameters=self.parameter_names)
        changing = [name for name in self.parameter_names if name in spec.changing_parameters]
        self._keys = (*self.parameter_names, *(PREVIOUS + name for name in changing))
        # Whatever their units, the training range gets the deviation 1 if it is covered evenly.
        low, high = (_end_of_ranges(spec, (*self.parameter_names, *changing), end) for end in (0, 1))
        self.register_buffer("middle", (low + high) / 2)
        self.register_buffer("spread", torch.where(high > low, (high - low) / 12**0.5, 1))
        for buffer in ("middle", "spread"):
            name_axis(self, buffer, 0, self._keys)
        self.mlp = reading(mlp([len(self._keys), dim, dim]), self._keys) if self._keys else None
        self.noise_proj = None if noise_dim is None else nn.Linear(noise_dim, dim, bias=False)
        if self.noise_proj is not None:  # so that fine-tuning begins with members that are all near the trained model
            nn.init.normal_(self.noise_proj.weight, std=_FIRST_NOISE / self.noise_proj.in_features**0.5)
        self.dataset_shifts = nn.Parameter(torch.zeros(len(spec.mixed_with), dim)) if spec.mixed_with else None
        name_axis(self, _SHIFTS, 0, spec.mixed_with)
        self.offers = Offers(members=noise_dim is not None)

    def forward(self, conditions: Mapping[str, Tensor]) -> Tensor:
        """[B] each -> [B, dim]"""
        parts = []
        if self.mlp is not None:
            values = torch.stack([conditions[key] for key in self._keys], dim=1)
            parts.append(self.mlp((values - self.middle) / self.spread))
        if self.noise_proj is not None:
            steps = conditions["timestep"]
            noise = noise_of(conditions.get(MEMBER, 0 * steps), steps, self.noise_proj.in_features)
            parts.append(self.noise_proj(noise))
        if self.dataset_shifts is not None:  # the main dataset has none
            datasets = conditions.get(DATASET, 0 * conditions["timestep"])
            parts.append(nn.functional.pad(self.dataset_shifts, (0, 0, 1, 0))[datasets])
        return sum(parts[1:], start=parts[0])


def _end_of_ranges(spec: DataSpec, names: Sequence[str], end: int) -> Tensor:
    conditions = spec.conditions({name: spec.ranges.get(name, (0, 0))[end] for name in spec.parameters})
    return torch.tensor([float(conditions[name]) for name in names])


def case_embedding(
    spec: DataSpec, dim: int, parameters: Sequence[str], noise_dim: int | None
) -> ParameterConditioner | None:
    """Return the conditioner for a model that has no parts, or None if there is nothing to condition on."""
    if not (parameters or noise_dim or spec.mixed_with):
        return None
    return ParameterConditioner(spec=spec, dim=dim, parameters=parameters, noise_dim=noise_dim)


def _keep_timestep_table(module: Conditioner, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Keep the module's table, since weights trained on trajectories of another length are just as valid."""
    key = f"{prefix}timestep_embed"
    if key in state and state[key].shape[1:] == module.timestep_embed.shape[1:]:
        state[key] = module.timestep_embed


def noise_of(seeds: Tensor, steps: Tensor, size: int) -> Tensor:
    """Return Gaussian noise [B, size] for each pair of ``seeds`` [B] and ``steps`` [B], the same on any device."""
    stream = _scrambled(_scrambled(_scrambled(seeds) + (seeds >> 32)) + steps)
    bits = _scrambled(stream[:, None] + _scrambled(torch.arange(1, size + 1, device=seeds.device)))
    return torch.special.ndtri(((bits >> 9) + 0.5) / 2**23)


def _scrambled(numbers: Tensor) -> Tensor:
    """Hash the lowest 32 bits of each number."""
    numbers = numbers & _MASK
    for mixer in _MIXERS:
        numbers = ((numbers ^ (numbers >> 15)) * mixer) & _MASK
    return numbers ^ (numbers >> 15)
