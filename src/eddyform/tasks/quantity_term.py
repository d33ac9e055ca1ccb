"""A quantity as a term of the loss."""

from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.natural_units import parameters_of, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError, suggest
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import are_known, quantities_in, targets_of
from eddyform.tasks.losses import LossNode
from eddyform.tasks.terms import ElementLoss, ForwardPass, LossTerm


class QuantityError(LossTerm):
    """The loss of one column of the dataset's ``quantities``, such as `body/drag`; by default its squared error.

    The error is in natural units, over the deviation among the training cases. Where a sample has only some points
    of a region, the truth is computed from those too.
    """

    def __init__(self, *, spec: DataSpec, quantity: str, loss_function: LossNode | None = None) -> None:
        self._spec, self.column, self._loss = spec, quantity, ElementLoss(loss_function)
        declared = Quantities(spec)
        if spec.history:
            raise SettingError("quantity", "a quantity is a loss term for steady data only. Remove this term.")
        if quantity not in declared.columns:
            hint = suggest(quantity, declared.columns) if declared.columns else "Declare it under quantities."
            raise SettingError("quantity", f"the dataset has no quantity with the column '{quantity}'. {hint}")
        self._name, self._scales = declared.columns[quantity], declared.scales_of([quantity])

    def __call__(self, forward: ForwardPass) -> Tensor:
        spec, batch, column = self._spec, forward.batch, self.column
        predicted = {name: rows.float() for name, rows in {QUERIES: forward.prediction, **forward.regions}.items()}
        own, true = (quantities_in(spec, batch, rows, [self._name])[column] for rows in (predicted, targets_of(batch)))
        units = (
            scale_factors(self._scales, [column], parameters_of(spec, batch), own) * spec.typical_quantities[column][1]
        )
        return self._loss.on_states(own[:, None] / units, true[:, None] / units) * are_known(spec, batch, column)

    def counts(self, batch: Batch) -> Tensor:
        return are_known(self._spec, batch, self.column).long()
