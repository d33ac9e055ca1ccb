"""The objective for fields on a fixed mesh."""

from dataclasses import replace

from torch import nn

from eddyform.batch.spec import DataSpec
from eddyform.core.clock import TrainingPoint
from eddyform.core.errors import SettingError
from eddyform.core.schema import NonNegativeFloat, PositiveFloat, PositiveInt, only_with
from eddyform.geometry.neighbours import Selection
from eddyform.tasks.field_terms import FieldError, InputReconstruction, StateReconstruction
from eddyform.tasks.losses import LossNode
from eddyform.tasks.objective import FIELD_ERROR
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
        self.unroll = unroll
        if unroll is not None:
            self.demand = replace(self.demand, lookahead=unroll.steps, from_start=unroll.from_start)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if spec.motion is not None:
            raise SettingError("kind", "this trainer is for fields on a fixed mesh. Use objective: particles.")
        super().check(model, spec)
