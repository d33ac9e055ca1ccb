"""The objective for fields on a fixed mesh."""

from dataclasses import replace

from torch import nn

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.clock import Clock, TrainingPoint
from eddyform.core.errors import SettingError
from eddyform.core.schema import NonNegativeFloat, PositiveFloat, PositiveInt, only_with
from eddyform.geometry.search.neighbours import Selection
from eddyform.tasks.field_terms import FieldError, InputReconstruction, StateReconstruction
from eddyform.tasks.losses import Crps, LossNode
from eddyform.tasks.members import all_members, check_members, has_members, mean_over_members
from eddyform.tasks.objective import FIELD_ERROR, Output
from eddyform.tasks.terms import ElementLoss, LossTerm, TermNodes, TermObjective
from eddyform.tasks.unrolling import UNROLLED, UnrolledError, Unrolling


class FieldObjective(TermObjective):
    """The error of steady fields or of the next frame (``x_hat``), and any further ``terms``.

    Two optional terms make latent rollouts possible. ``prev_x_hat`` decodes the encoder's tokens back to the input
    frame. ``dynamics_hat`` encodes the prediction again and compares that with the processed tokens. From
    ``mask_loss_from`` on, elements whose training loss exceeds ``mask_loss_threshold`` count as zero. ``unroll``
    trains on several steps in a row. A ``neighbor_radius`` here takes the place of every dataset's.
    """

    baseline_names = ("persistence", "mean")
    rules = (only_with("max_neighbors", "neighbor_radius"), only_with("mask_loss_from", "mask_loss_threshold"))

    def __init__(
        self,
        *,
        spec: DataSpec | None = None,
        loss_function: LossNode | None = None,
        terms: TermNodes | None = None,
        unroll: Unrolling | None = None,
        input_reconstruction_weight: NonNegativeFloat = 0.0,
        state_reconstruction_weight: NonNegativeFloat = 0.0,
        detach_reconstructions: bool = False,
        reconstruct_from_target: bool = False,
        mask_loss_threshold: PositiveFloat | None = None,
        mask_loss_from: TrainingPoint | None = None,
        # The preparation reads these three from the run file.
        neighbor_radius: PositiveFloat | None = None,
        max_neighbors: PositiveInt | None = None,
        neighbor_selection: Selection = "uniform",
    ) -> None:
        loss, detach = ElementLoss(loss_function), detach_reconstructions
        others: dict[str, tuple[LossTerm, float]] = {
            "prev_x_hat": (InputReconstruction(loss, detach), input_reconstruction_weight),
            "dynamics_hat": (StateReconstruction(loss, detach, reconstruct_from_target), state_reconstruction_weight),
        }
        if unroll is not None:
            others[UNROLLED] = (UnrolledError(unroll, loss), 1.0)
        main = FieldError(loss, mask_loss_threshold, mask_loss_from or TrainingPoint(update=0))
        super().__init__(FIELD_ERROR, main, others, terms or {}, loss, spec)
        self.unroll, self._members = unroll, loss_function.members if isinstance(loss_function, Crps) else 1
        if unroll is not None:
            self.demand = replace(self.demand, lookahead=unroll.steps, from_start=unroll.from_start)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if spec.motion is not None:
            raise SettingError("kind", "this trainer is for fields on a fixed mesh. Use objective: particles.")
        if self._members > 1:
            check_members(model, "loss_function")
        elif has_members(model):
            raise SettingError("loss_function", "the model has noise_dim, which only {kind: crps} trains. Set that.")
        super().check(model, spec)

    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output:
        if self._members == 1:
            return super().forward(model, batch, clock)
        output = super().forward(model, all_members(batch, self._members), clock)
        sums, regions = (
            {name: mean_over_members(rows, self._members) for name, rows in each.items()}
            for each in (output.sums, output.regions)
        )
        assert output.prediction is not None
        return Output(sums, output.info, mean_over_members(output.prediction, self._members), regions)
