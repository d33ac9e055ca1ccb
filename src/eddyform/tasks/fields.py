"""Predict the dataset's target, and nothing else."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import DataError, SettingError
from eddyform.core.schema import PositiveFloat, PositiveInt, needs
from eddyform.core.transfer import beside
from eddyform.data.batch import Batch
from eddyform.data.dataset import Demand
from eddyform.data.graphs import AMONG_INPUTS, FROM_GRID, SUPERNODES, TO_GRID, connect, graphs_of
from eddyform.data.neighbours import RadiusSearch, Selection
from eddyform.data.spec import DataSpec
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.losses import AreaWeighted, LossNode, MeshLoss, SquaredError
from eddyform.tasks.objective import Objective, Output

PREDICTION = "x_hat"
_STATISTICS = ("min", "max", "gt1", "eq0")
_DEGREES = {"degree/input": (SUPERNODES, TO_GRID, AMONG_INPUTS), "degree/output": (FROM_GRID,)}


class FieldObjective(Objective):
    """One term, ``x_hat``, for any model on steady or transient fields.

    A radius here takes the place of the datasets'.
    """

    by_field: tuple[str, ...] = (PREDICTION,)
    baseline_names: tuple[str, ...] = ("persistence", "mean")
    rules: tuple[object, ...] = (needs("radius_graph_max_num_neighbors", "radius_graph_r"),)
    main_term = PREDICTION

    def __init__(
        self,
        *,
        loss_function: LossNode | None = None,
        radius_graph_r: PositiveFloat | None = None,
        radius_graph_max_num_neighbors: PositiveInt | None = None,
        radius_graph_selection: Selection = "uniform",
    ) -> None:
        self.weights = {self.main_term: 1.0}
        self.info_keys = (*_DEGREES, *(f"loss_stats/{self.main_term}/{name}" for name in _STATISTICS))
        self._loss = loss_function or SquaredError()
        self.demand = Demand(areas=isinstance(self._loss, AreaWeighted))
        if radius_graph_r is not None:
            self.search = RadiusSearch(radius_graph_r, radius_graph_max_num_neighbors, radius_graph_selection)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if spec.motion is not None:
            raise SettingError("kind", "this trainer is for fields on a fixed mesh. Use particle_trainer.")

    def prepare(self, batch: Batch) -> Batch:
        if self.search is not None and self.search != batch.search:
            batch = replace(batch, search=self.search, edges={})
        return batch if batch.supernodes is None or batch.search is None else connect(batch, [SUPERNODES])

    def field_loss(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        if prediction.shape != target.shape:
            raise DataError(f"the model returned shape {tuple(prediction.shape)} for {tuple(target.shape)} targets.")
        if isinstance(self._loss, MeshLoss):
            return self._loss(prediction.float(), target.float(), batch)
        return self._loss(prediction.float(), target.float())

    def _token_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """[B] Tokens have no place on the mesh, so a loss that needs one gives way to the squared error."""
        loss = SquaredError() if isinstance(self._loss, MeshLoss) else self._loss
        return loss(prediction.float(), target.float()).flatten(1).mean(dim=1)

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        """The newest frame; for steady data, zero, which is the training mean."""
        if batch.inputs.values is None:
            name, guess = "mean", torch.zeros_like(batch.target)
        elif batch.queries.values is not None:
            name, guess = "persistence", newest_frame(batch)
        else:
            return {}
        return {name: batch.queries.mean_per_sample(self.field_loss(guess, batch.target, batch).mean(dim=1))}

    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output:
        batch = connect(batch, graphs_of(model))
        prediction, sums = self._predict(model, batch, clock)
        errors = self.field_loss(prediction, batch.target, batch)
        info = self._describe(batch, errors.detach())
        counted = self._mask(errors, batch, clock, training=model.training)
        return Output({self.main_term: batch.queries.sum_per_sample(counted)} | sums, info, prediction)

    def _predict(self, model: nn.Module, batch: Batch, clock: Clock) -> tuple[Tensor, dict[str, Tensor]]:
        """The prediction, and the sums of the terms besides the main one."""
        return model(batch), {}

    def _mask(self, errors: Tensor, batch: Batch, clock: Clock, *, training: bool) -> Tensor:
        return errors

    def _describe(self, batch: Batch, errors: Tensor) -> dict[str, Tensor]:
        values = (*errors.aminmax(), (errors > 1).float().mean(), (errors == 0).float().mean())
        info = {f"loss_stats/{self.main_term}/{name}": v for name, v in zip(_STATISTICS, values, strict=True)}
        for key, graphs in _DEGREES.items():
            edges = next((batch.edges[graph] for graph in graphs if graph in batch.edges), None)
            info[key] = beside(errors, len(edges.senders) / batch.count(edges.joins[0]) if edges else 0.0)
        return info


def newest_frame(batch: Batch) -> Tensor:
    """[Q, C] the last input frame at the queries."""
    if batch.queries.values is None:
        raise DataError("reconstruct_prev_x_weight needs the input frames at the query points. Query at the inputs.")
    return batch.queries.values[:, -batch.target.shape[1] :]


def check_reconstruction(model: nn.Module, key: str, *, decodes_input: bool) -> None:
    """Raise, blaming ``key``, unless the encoder's state and the latent's can stand in for each other."""
    if not (isinstance(model, Surrogate) and model.has_closed_latent_space):
        raise SettingError(key, "needs a model whose encoder and latent give tokens of the same width.")
    if decodes_input and getattr(getattr(model.decoder, "shortcuts", None), "reveal_the_frame", False):
        message = "a decoder with point_skip or residual_output is given the frame it should reconstruct."
        raise SettingError(key, f"{message} Switch off this term, or those.")
