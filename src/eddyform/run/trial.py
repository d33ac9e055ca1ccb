"""Trying a user's model, objective and loss terms on one sample, before any time is spent on training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.callbacks.one_step import OneStep
from eddyform.core.errors import TrainingError, listed
from eddyform.core.seeding import seeded
from eddyform.engine.context import Context
from eddyform.runfile.checking import CheckedRun
from eddyform.runfile.parts import plan_parts
from eddyform.tasks.objective import Output, run_objective

_NO_GRAPH = ("does not require grad", "doesn't require grad", "does not have a grad_fn")


@contextmanager
def explaining_missing_names(spec: DataSpec) -> Iterator[None]:
    """A KeyError in a user's code keeps its traceback, and gains a list of the names that the data has."""
    try:
        yield
    except KeyError as error:
        given = {
            "predicted fields": spec.grouped(spec.fields),
            "parameters": spec.parameters,
            "categories (input fields with that type in layout.types)": spec.categories,
            "regions (those under the dataset's key regions)": spec.regions,
        }
        names = "".join(f"\n  {what}: {listed(known, 12) or 'none'}" for what, known in given.items())
        error.add_note(f"The data has these:{names}\n  edges: those that the class asks for with Needs(edges=...)")
        raise


def try_own_code(run: CheckedRun, ctx: Context) -> None:
    """Compute the loss as each evaluation will. Evaluations come late, and run without gradients."""
    trainer = run.file.trainer
    recipes = [trainer, *(plan.recipe for plan in plan_parts(run.file.model))]
    is_built_in = all(recipe.entry is not None for recipe in recipes) and not trainer.setting("terms")
    if is_built_in or ctx.end.update == 0:
        return
    evaluations = [callback for callback in run.callback_list.callbacks if isinstance(callback, OneStep)]
    scored = {evaluation.dataset_key: evaluation for evaluation in evaluations}
    ctx.model.eval()
    for key in sorted(scored):
        batch = scored[key].first_sample(ctx)
        try:
            with seeded(0), torch.no_grad(), torch.compiler.set_stance("force_eager"):
                output = run_objective(ctx.objective, ctx.model, batch, ctx.clock)
        except RuntimeError as error:
            if any(sign in str(error) for sign in _NO_GRAPH):
                raise TrainingError(
                    f"the loss cannot be evaluated on '{key}', where gradients are off: {error}. Whatever "
                    "differentiates by batch.queries.pos says so in its class: needs = Needs(position_gradients=True)."
                ) from error
            raise
        _check_output(ctx, output, batch)


def _check_output(ctx: Context, output: Output, batch: Batch) -> None:
    name, weights = type(ctx.objective).__name__, ctx.objective.weights
    if not isinstance(output, Output):
        raise TrainingError(f"{name}.forward returned {type(output).__name__}. It must return an Output.")
    if output.sums.keys() != weights.keys():
        raise TrainingError(f"{name} has weights for {list(weights)} but returns {list(output.sums)}.")
    for term, sums in output.sums.items():
        if not isinstance(sums, Tensor) or sums.shape[:1] != (len(batch),):
            remedy = "batch.queries.sum_per_sample makes that of a value for each point."
            raise TrainingError(f"the term '{term}' must be a tensor with one sum for each sample. {remedy}")
