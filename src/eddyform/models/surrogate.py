"""The encode, process, decode model that all families share. Each part has an optimizer and a checkpoint file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import StateLayout, needs_of, stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.schema import OfRole, PositiveInt
from eddyform.models.boundaries import boundary_input
from eddyform.models.contract import Offers, condition_at_target, decode_in_blocks, offers_of
from eddyform.schema.recipe import Recipe

Encoder = Annotated[Recipe, OfRole("encoder")]
_BOUNDARY_INPUT = "boundary_input"
_MOST_QUERIES_ON_CPU = 2**15  # larger chunks only cost memory there


class Surrogate(nn.Module):
    """Encodes, takes a step and decodes. Widths flow from the data through the encoders and the latent to the decoder.

    ``grid_encoder`` and ``mesh_encoder`` are for two views of a geometry, whose tokens are joined. Without any encoder,
    the latent reads the values on the dataset's grid. Outside training, more than ``queries_at_once`` points are
    decoded in chunks.
    """

    def __init__(
        self,
        *,
        spec: DataSpec,
        conditioner: Annotated[Recipe, OfRole("conditioner")] | None = None,
        encoder: Encoder | None = None,
        grid_encoder: Encoder | None = None,
        mesh_encoder: Encoder | None = None,
        latent: Annotated[Recipe, OfRole("latent")],
        decoder: Annotated[Recipe, OfRole("decoder")],
        latent_in_fp32: bool = False,
        decode_in_fp32: bool = False,
        queries_at_once: PositiveInt = 2**17,
    ) -> None:
        super().__init__()
        self.conditioner: nn.Module | None = None if conditioner is None else conditioner.build({"spec": spec})
        cond_dim = None if self.conditioner is None else _width(self.conditioner, "conditioner")
        shared = {"spec": spec, "cond_dim": cond_dim}
        nodes = {"encoder": encoder, "grid_encoder": grid_encoder, "mesh_encoder": mesh_encoder}
        encoders = {key: node.build(shared | {"input_dim": spec.input_dim}) for key, node in nodes.items() if node}
        for key, part in encoders.items():
            self.add_module(key, part)
        width = _encoded_width(encoders, spec)
        self.latent: nn.Module = latent.build(shared | {"input_dim": width})
        if spec.boundaries:  # as a child of the latent, it shares that part's optimizer and checkpoint
            layout = offers_of(next(iter(encoders.values()))).state if len(encoders) == 1 else None
            self.latent.add_module(_BOUNDARY_INPUT, boundary_input(spec, width, layout))
        latent_width = _width(self.latent, "latent")
        self.decoder: nn.Module = decoder.build(shared | {"input_dim": latent_width})
        _check_states(encoders, self.latent, self.decoder)

        self.needs = needs_of(self.children())
        self.offers = Offers(latent_rollouts=bool(encoders) and latent_width == width, independent_queries=True)
        self._encoders, self._queries_at_once = tuple(encoders), queries_at_once
        self._latent_in_fp32, self._decode_in_fp32 = latent_in_fp32, decode_in_fp32

    def condition(self, batch: Batch) -> Tensor | None:
        return None if self.conditioner is None else self.conditioner(batch.conditions)

    def encode(self, batch: Batch, condition: Tensor | None) -> Tensor:
        states = [self.get_submodule(name)(batch, condition) for name in self._encoders] or [batch.grid_values()]
        return torch.cat(states, dim=1) if len(states) > 1 else states[0]

    def process(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        with _in_fp32(self._latent_in_fp32, state, condition) as (state, condition):
            if hasattr(self.latent, _BOUNDARY_INPUT):
                state = self.latent.get_submodule(_BOUNDARY_INPUT)(state, batch)
            return self.latent(state, batch, condition)

    def decode(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        at_once = min(self._queries_at_once, _MOST_QUERIES_ON_CPU) if state.is_cpu else self._queries_at_once
        with _in_fp32(self._decode_in_fp32, state, condition) as (state, condition):
            return decode_in_blocks(lambda block: self.decoder(state, block, condition), batch, at_once)

    def forward(self, batch: Batch) -> Tensor:
        """Return the prediction [Q, C] at the queries."""
        condition = self.condition(batch)
        later = self.process(self.encode(batch, condition), batch, condition)
        return self.decode(later, batch, condition_at_target(self, batch, condition))


@contextmanager
def _in_fp32(wanted: bool, state: Tensor, condition: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
    if not wanted:
        yield state, condition
        return
    with torch.autocast(state.device.type, enabled=False):
        yield state.float(), None if condition is None else condition.float()


def _encoded_width(encoders: Mapping[str, nn.Module], spec: DataSpec) -> int:
    widths = {_width(part, key) for key, part in encoders.items()} or {spec.grid_channels}
    if len(widths) > 1:
        raise SettingError(list(encoders)[-1], f"the encoders' tokens are {sorted(widths)} wide. Make them equal.")
    if widths == {0}:
        raise SettingError("encoder", "is missing, and the dataset has no values on a grid to take its place.")
    return widths.pop()


def _width(part: nn.Module, key: str) -> int:
    output_dim: object = getattr(part, "output_dim", None)
    if not isinstance(output_dim, int):
        raise SettingError(key, f"{type(part).__name__} must set self.output_dim, for the part that follows it.")
    return output_dim


def _check_states(encoders: Mapping[str, nn.Module], latent: nn.Module, decoder: nn.Module) -> None:
    """Raise unless each part takes what the one before it gives."""
    encoded: dict[str, StateLayout | None] = {key: offers_of(part).state for key, part in encoders.items()}
    encoded = encoded or {"encoder": "grid"}
    taken = {"latent": stated_needs(latent).state, "decoder": stated_needs(decoder).state}
    for key, given in encoded.items():
        _check_layout(key, given, "tokens" if len(encoders) > 1 else None, "a joined state")
        _check_layout(key, given, taken["latent"], "the latent")
    _check_layout("latent", offers_of(latent).state, taken["decoder"], "the decoder")
    for key, layout in taken.items():
        if layout == "supernode_tokens" and list(encoded.values()) != [layout]:
            raise SettingError(key, "needs one encoder that pools into supernodes, without num_latent_tokens.")


def _check_layout(key: str, given: StateLayout | None, taken: StateLayout | None, taker: str) -> None:
    if given and taken and (given == "grid") != (taken == "grid"):
        gives, takes = ("a grid", "tokens") if given == "grid" else ("tokens", "a grid")
        raise SettingError(key, f"gives {gives}, but {taker} takes {takes}. Change the kind of one of them.")
