"""What a model and its parts offer, in their attribute ``offers``, and what they all ask of the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from eddyform.batch.batch import MEMBER, QUERIES, Batch
from eddyform.batch.boundaries import imposed
from eddyform.batch.needs import StateLayout, stated_needs, with_position_gradients
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.core.schema import Bounds
from eddyform.geometry.grid import Grid
from eddyform.layers.blocks import PositionEmbedding

Cycles = Annotated[float, Bounds(at_least=1, at_most=1e6)]
_SEEDS_APART = 2**20


@dataclass(frozen=True, kw_only=True)
class Offers:
    """What a model or a part gives, so that a mismatch is explained before training starts.

    Attributes:
        state: For a part, the layout of the latent state that it returns.
        latent_rollouts: For a ``LatentModel``, that ``process`` can take its own result again.
        optional_regions: The further regions that a prediction may do without, since nothing else depends on them.
        independent_queries: For a model, that its answer at one query depends on no other query. A prediction may
            then ask for the queries in pieces, or leave out those that it does not need.
        members: Its answer depends on the condition ``MEMBER``, so that it is an ensemble.
        superposition: Its answer is a sum of responses to the dataset's ``loads``.
        definitions: It computes a defined field, such as von Mises' stress, from the field that defines it.
    """

    state: StateLayout | None = None
    latent_rollouts: bool = False
    optional_regions: tuple[str, ...] = ()
    independent_queries: bool = False
    members: bool = False
    superposition: bool = False
    definitions: bool = False


@runtime_checkable
class LatentModel(Protocol):
    """A model that takes its step in a latent state, which rollouts and loss terms can then work on."""

    def condition(self, batch: Batch) -> Tensor | None:
        """Return the condition [B, c] that the other three methods are given."""

    def encode(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the state at the inputs."""

    def process(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the state one step later."""

    def decode(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the fields [Q, C] at the batch's queries."""


@runtime_checkable
class FittedModel(Protocol):
    """A model that is fitted to all training cases at once, before the run, instead of being trained."""

    def fit(self, cases: Sequence[Batch]) -> None: ...

    def cross_validation_error(self) -> float: ...


def offers_of(module: Any) -> Offers:
    offers = getattr(module, "offers", None)
    return offers if isinstance(offers, Offers) else Offers()


def has_members(model: nn.Module) -> bool:
    return any(offers_of(module).members for module in model.modules())


def check_members(model: nn.Module, key: str) -> None:
    if not has_members(model):
        raise SettingError(key, "needs a model with noise_dim, without which all its members are the same.")


def as_member(batch: Batch, member: int) -> Batch:
    """Set an ensemble member's seed. It differs between samples in training, but not in scores or predictions."""
    return replace(batch, conditions=batch.conditions | {MEMBER: batch.seeds // _SEEDS_APART + member})


def rolls_out_in_latent(model: nn.Module) -> bool:
    return isinstance(model, LatentModel) and offers_of(model).latent_rollouts


def condition_at_target(model: LatentModel, batch: Batch, now: Tensor | None) -> Tensor | None:
    """Return the condition to decode a prediction with: that of the frame that it jumps to, or else ``now``."""
    return now if batch.target_stride is None else model.condition(batch.later(batch.target_stride))


def predict(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """Return the model's answer by point set. A model of one region may give just the tensor of the queries."""
    output = model(batch)
    predictions = dict(output) if isinstance(output, Mapping) else {QUERIES: output}
    if QUERIES not in predictions or not all(isinstance(rows, Tensor) for rows in predictions.values()):
        wanted = f"a tensor [Q, C], or a dict with one under '{QUERIES}' and one for each predicted region"
        raise DataError(f"{type(model).__name__} must return {wanted}.")
    return predictions | {QUERIES: imposed(predictions[QUERIES], batch.queries, batch.regions)}


def decoded(model: LatentModel, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
    """Return the frame [Q, C] that ``state`` holds after a step, with the boundaries' given values imposed."""
    return imposed(model.decode(state, batch, condition), batch.queries, batch.regions)


def decode_in_blocks(decode: Callable[[Batch], Tensor], batch: Batch, block_size: int) -> Tensor:
    """Return ``decode(batch)`` [Q, C], computed for about ``block_size`` queries at a time to save memory.

    Training and an export take all queries at once, because gradients keep every block, and a graph has no loop.
    """
    if torch.is_grad_enabled() or torch.compiler.is_exporting() or batch.count(QUERIES) <= block_size:
        return decode(batch)
    rows, parts = [], []
    for number, (block_rows, queries) in enumerate(batch.queries.chunks(block_size)):
        memo = None if batch.memo is None else batch.memo.setdefault(number, {})
        parts.append(decode(replace(batch.with_queries(queries), memo=memo)))
        rows.append(block_rows)
    fields = torch.cat(parts)
    return torch.empty_like(fields).index_copy_(0, torch.cat(rows), fields)


def provide_position_gradients(model: nn.Module) -> None:
    """Let the model, and each part that asks for it, differentiate by position wherever it is called."""
    for module in (model, *model.children()):
        if stated_needs(type(module)).position_gradients:
            module.forward = _differentiating(module.forward)


def _differentiating(forward: Any) -> Any:
    def run(*inputs: Any) -> Any:
        place = next(place for place, argument in enumerate(inputs) if isinstance(argument, Batch))
        with with_position_gradients(inputs[place]) as batch:
            result = forward(*inputs[:place], batch, *inputs[place + 1 :])
        return result if torch.is_grad_enabled() else tree_map_only(Tensor, Tensor.detach, result)

    return run


def require_steady(spec: DataSpec) -> None:
    if spec.history or spec.motion:
        raise SettingError("kind", "is for steady data. For fields in time, use surrogate_model.")


def parameters_to_read(spec: DataSpec, names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the ``names`` that a model's key `parameters` lists, by default all of the dataset's."""
    for name in names or ():
        if name not in spec.parameters:
            raise SettingError("parameters", f"the dataset has no parameter '{name}'. {suggest(name, spec.parameters)}")
    return spec.parameters if names is None else tuple(names)


def position_embedding(dim: int, spec: DataSpec, cycles: float | None, key: str = "dim") -> PositionEmbedding:
    """Return an embedding of the dataset's positions. ``key`` is the argument to blame for too small a ``dim``."""
    if dim < 2 * spec.ndim:
        raise SettingError(key, f"{dim} leaves no room for a sine and a cosine per axis. Use {2 * spec.ndim} or more.")
    return PositionEmbedding(dim, spec.ndim, spec.extent, cycles)


def grid_of(spec: DataSpec, *, ndim: int | None = None, multiple: int = 1, filled: bool = False) -> Grid:
    """Return the dataset's grid. It must have ``ndim`` axes that divide by ``multiple``, and values if ``filled``."""
    if spec.grid is None:
        raise SettingError("kind", "works on a grid. Set grid_resolution on the datasets.")
    if ndim not in (None, spec.ndim):
        raise SettingError("kind", f"is for {ndim} dimensions, and the data has {spec.ndim}. Use latent.unet.")
    if any(size % multiple for size in spec.grid.shape):
        shape = list(spec.grid.shape)
        raise SettingError("kind", f"needs a grid_resolution that divides by {multiple}, which {shape} does not.")
    if filled and not spec.grid_channels:
        raise SettingError("kind", "reads a signed distance on the grid, which only car_dataset has.")
    return spec.grid
