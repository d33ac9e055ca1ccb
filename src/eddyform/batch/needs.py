"""What a model, a part of one, an objective or a loss term asks of a run, in its attribute ``needs``."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from eddyform.batch.batch import Batch
from eddyform.core.errors import UserError, suggest

EdgeSet = Literal["mesh", "among_inputs", "supernodes", "to_grid", "from_grid"]
StateLayout = Literal["tokens", "supernode_tokens", "grid"]
"""[B, T, d]; the same with a token for each supernode; or [B, *shape, d]."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What the model and the objective need of a dataset's samples, beyond their inputs and their target.

    Attributes:
        lookahead: How many frames after the input.
        from_start: The share of samples that begin with the first frame of their case instead of their own.
        areas: The size of the cell at each query.
        mesh_edges: The edges of the mesh, among the inputs.
        coarse_graphs: Those of its coarser graphs too.
    """

    lookahead: int = 1
    from_start: float = 0.0
    areas: bool = False
    mesh_edges: bool = False
    coarse_graphs: bool = False


NO_DEMAND = Demand()


@dataclass(frozen=True, kw_only=True)
class Needs:
    """Set it on the class, so that a run file can be checked against it before any data is read.

    Attributes:
        edges: The sets to build in ``Batch.edges``. ``mesh`` are the mesh's own, and the others come from a search.
        supernodes: It reads ``Batch.supernodes``.
        grid: It works on the dataset's grid.
        training_resolution: A prediction must give it the grid that it was trained on, whatever the input's is.
        position_gradients: It differentiates by ``batch.queries.pos``, also in evaluations.
        parameters: Those of a case that it reads; None for all. A prediction asks only for these.
        state: For a part, the layout of the latent state that it takes.
        frame_at_queries: For a decoder, that it reads the input frame at its queries.
        coarse_graphs: Besides the ``mesh``, it passes messages on the coarser graphs that ``graph_model`` uses.
    """

    edges: tuple[EdgeSet, ...] = ()
    supernodes: bool = False
    grid: bool = False
    training_resolution: bool = False
    position_gradients: bool = False
    parameters: tuple[str, ...] | None = None
    state: StateLayout | None = None
    frame_at_queries: bool = False
    coarse_graphs: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.edges, str):
            raise UserError(f"Needs.edges lists names. Write edges=('{self.edges}',).")
        if unknown := [name for name in self.edges if name not in get_args(EdgeSet)]:
            raise UserError(f"there are no edges called '{unknown[0]}'. {suggest(unknown[0], get_args(EdgeSet))}")

    @property
    def searched_edges(self) -> list[EdgeSet]:
        return [name for name in self.edges if name != "mesh"]


def states_needs(owner: object) -> bool:
    """Return whether ``owner`` states its needs. If it does not, it may read anything of a batch."""
    return isinstance(getattr(owner, "needs", None), Needs)


def stated_needs(owner: Any) -> Needs:
    """Return the needs of one class or object, or the default ones if it states none."""
    return cast(Needs, owner.needs) if states_needs(owner) else Needs()


def needs_of(owners: Iterable[object]) -> Needs:
    """Return what these classes or objects need together."""
    needs = [stated_needs(owner) for owner in owners]
    edges = tuple(dict.fromkeys(name for stated in needs for name in stated.edges))
    read = tuple(dict.fromkeys(name for stated in needs for name in stated.parameters or ()))
    return Needs(
        edges=edges,
        supernodes="supernodes" in edges or any(stated.supernodes for stated in needs),
        grid=any(stated.grid or stated.state == "grid" for stated in needs),
        training_resolution=any(stated.training_resolution for stated in needs),
        position_gradients=any(stated.position_gradients for stated in needs),
        parameters=None if any(stated.parameters is None for stated in needs) else read,
        frame_at_queries=any(stated.frame_at_queries for stated in needs),
        coarse_graphs=any(stated.coarse_graphs for stated in needs),
    )


@contextmanager
def with_position_gradients(batch: Batch) -> Iterator[Batch]:
    """Inside, results can be differentiated by the positions of the queries, and those derivatives again."""
    # The fused attention kernels have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        if not batch.queries.pos.requires_grad:
            queries = replace(batch.queries, pos=batch.queries.pos.detach().requires_grad_())
            batch = replace(batch, queries=queries, memo=None)
        yield batch
