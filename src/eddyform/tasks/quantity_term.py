"""A quantity as a term of the loss."""

from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError, suggest
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, are_known, natural_units, quantities_in, targets_of
from eddyform.tasks.losses import AbsoluteError, ElementLoss, LossNode
from eddyform.tasks.terms import ForwardPass, LossTerm


class QuantityError(LossTerm):
    """The loss of one column of the dataset's ``quantities``, such as `body/drag`; by default its absolute error.

    The error of a result is in its deviation among the training cases. The error of any other quantity is in the
    change that an error of one deviation in its fields can cause, so a weight of 1 pulls as hard as the fields do,
    even on a force that is zero by symmetry. Where a sample has only some points of a region, the truth is computed
    from those too.
    """

    may_score_regions = False
    is_replayable = True

    def __init__(self, *, spec: DataSpec, quantity: str, loss_function: LossNode | None = None) -> None:
        self._declared, self._column = Quantities(spec), quantity
        self._loss = ElementLoss(loss_function or AbsoluteError())
        columns = self._declared.columns
        if spec.history:
            raise SettingError("quantity", "a quantity is a loss term for steady data only. Remove this term.")
        if quantity not in columns:
            hint = suggest(quantity, columns) if columns else "Declare it under quantities."
            raise SettingError("quantity", f"the dataset has no quantity with the column '{quantity}'. {hint}")
        self.scored_result = quantity if quantity in self._declared.results else None

    def __call__(self, forward: ForwardPass) -> Tensor:
        declared, batch, column = self._declared, forward.batch, self._column
        if self.scored_result is not None and RESULTS in forward.regions:  # which is normalised already
            place = list(declared.results).index(column)
            predicted, true = forward.regions[RESULTS][:, place], targets_of(batch)[RESULTS][:, place]
        else:
            unit = natural_units(declared, batch, [column])[:, 0] * declared.spec.sensitivities.get(column, 1.0)
            predicted, true = (columns[column] / unit for columns in self._predicted_and_true(forward))
        return self._loss.on_states(predicted[:, None], true[:, None]) * are_known(declared, batch, column)

    def counts(self, batch: Batch) -> Tensor:
        return are_known(self._declared, batch, self._column).long()

    def _predicted_and_true(self, forward: ForwardPass) -> list[dict[str, Tensor]]:
        """Compute all columns of the quantity once, since the terms for its other columns need them too."""
        name, batch = self._declared.columns[self._column], forward.batch
        key = (QuantityError, name)
        if key not in forward.shared:
            predicted = {QUERIES: forward.prediction, **forward.regions}
            both = ({region: rows.float() for region, rows in predicted.items()}, targets_of(batch))
            forward.shared[key] = [quantities_in(self._declared, batch, fields, [name]) for fields in both]
        return forward.shared[key]
