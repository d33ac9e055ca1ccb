"""The trainer's keys for weighing the terms of the loss: checked without data, then built with it."""

import logging
from collections.abc import Iterator

from eddyform.balancing.balancer import Balancer
from eddyform.balancing.terms import Columns
from eddyform.core.errors import ConfigError, Problem, SettingError, suggest
from eddyform.engine.context import Context
from eddyform.engine.loss_terms import LossTerms
from eddyform.schema.recipe import Recipe
from eddyform.tasks.objective import Objective

logger = logging.getLogger(__name__)


def loss_weight_problems(trainer: Recipe, objective: Objective | None) -> Iterator[Problem]:
    if (balancer := trainer.setting("loss_balancer")) is not None and balancer.sound:
        try:
            balancer.build()  # which finds a missing solver
        except ConfigError as error:
            yield from error.problems
    if objective is None:
        return
    split = trainer.setting("split_losses_by_field")
    if split and not objective.by_field:
        yield Problem(trainer.path_of("split_losses_by_field"), f"{trainer.kind} has no term that it sums by field.")
    for name in trainer.setting("loss_weights") or ():
        term = str(name).partition(".")[0]
        if name not in objective.weights and not (split and term in objective.by_field):
            is_field = term in objective.by_field and term in objective.weights
            hint = "Set split_losses_by_field: true." if is_field else suggest(name, objective.weights)
            yield Problem((*trainer.path_of("loss_weights"), name), f"there is no such term. {hint}")


def build_loss_weights(trainer: Recipe, ctx: Context) -> tuple[LossTerms, Balancer | None]:
    settings, fields, recipe = ctx.settings, ctx.spec.fields, ctx.settings.loss_balancer
    try:
        terms = LossTerms(ctx.objective, fields, settings.loss_weights, ctx.end, split=settings.split_losses_by_field)
    except SettingError as error:
        raise ConfigError([Problem(trainer.path_of(error.key), error.message)]) from error
    if recipe is None or ctx.end.update == 0:
        return terms, None
    balancer: Balancer = recipe.build()
    trains_encoder = any(part.path == "encoder" and part.optimizer for part in ctx.parts)
    if balancer.at_representation and not trains_encoder:
        message = "works at the encoder's output, so it needs a model with an encoder that trains."
        raise ConfigError([Problem(recipe.path_of("kind"), message)])
    try:
        balancer.setup(terms.names, Columns(ctx.model))
    except SettingError as error:
        raise ConfigError([Problem(recipe.path_of(error.key), error.message)]) from error
    if len(terms.names) == 1:
        logger.warning(f"the loss has one term, so {recipe.kind} has nothing to balance. See split_losses_by_field")
    if settings.static_graph:
        logger.warning("static_graph has no effect with a loss_balancer, which does not use DDP")
    return terms, balancer
