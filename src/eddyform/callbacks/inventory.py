"""What the run is made of: its data, its parameters, and the state of its schedules."""

import logging

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context, Outline
from eddyform.store.metric_log import Declared

logger = logging.getLogger(__name__)


class DatasetStats(Callback):
    """Prints the length of each dataset, and puts it in the summary as `ds_stats/<dataset>/len`."""

    takes_interval = "no"

    def on_start(self, ctx: Context) -> None:
        width = max(map(len, ctx.datasets))
        rows = [f"  {key:<{width}}  {len(dataset):>10,}" for key, dataset in ctx.datasets.items()]
        logger.info("\n".join(["samples", *rows]))
        for key, dataset in ctx.datasets.items():
            ctx.log.add_summary(f"ds_stats/{key}/len", len(dataset))


class ParamCount(Callback):
    """Puts `param_count/<part or total>/<trainable or frozen>` in the summary.

    ``verbose`` prints the table, with each part's peak learning rate as its `lr_scaler` makes it.
    """

    takes_interval = "no"

    def __init__(self, *, verbose: bool = True) -> None:
        self._verbose = verbose

    def on_start(self, ctx: Context) -> None:
        modules = {part.label: part.module for part in ctx.parts} | {"total": ctx.model}
        width, rows = max(map(len, modules)), []
        peaks = {part.label: f"{part.optimizer.peak_lr:.3g}" for part in ctx.parts if part.optimizer is not None}
        for label, module in modules.items():
            trainable = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
            frozen = sum(parameter.numel() for parameter in module.parameters()) - trainable
            ctx.log.add_summary(f"param_count/{label}/trainable", trainable)
            ctx.log.add_summary(f"param_count/{label}/frozen", frozen)
            rows.append(f"  {label:<{width}}  {trainable:>13,}  {frozen:>13,}  {peaks.get(label, ''):>18}".rstrip())
        if self._verbose:
            header = f"{'parameters':<{width + 2}}  {'trainable':>13}  {'frozen':>13}  peak learning rate"
            logger.info("\n".join([header, *rows]))


class LearningRate(Callback):
    """Logs `optim/lr/<part>[/<group>]`, and `optim/wd/...` where weight decay has a schedule. Also at update 1."""

    def keys(self, outline: Outline) -> Declared:
        return {"optim/lr/*": None, "optim/wd/*": None}

    def before_update(self, ctx: Context) -> None:
        if ctx.clock.update > 0 and not self.interval.due(ctx.next_clock):
            return
        for part in ctx.parts:
            if (optimizer := part.optimizer) is None:
                continue
            for treatment, group in optimizer.groups():
                name = f"{part.label}/{treatment.name}".removesuffix("/")
                ctx.log.add(f"optim/lr/{name}", group["lr"])
                if optimizer.decay_schedule is not None and treatment.weight_decay is None:
                    ctx.log.add(f"optim/wd/{name}", group["weight_decay"])


class FreezerState(Callback):
    """Logs `freezers/<part>/<freezer>/is_frozen`. Also at update 1."""

    def keys(self, outline: Outline) -> Declared:
        return {"freezers/*/is_frozen": None}

    def before_update(self, ctx: Context) -> None:
        if ctx.clock.update == 0 or self.interval.due(ctx.next_clock):
            for part in ctx.parts:
                for name, freezer in part.freezers.items():
                    ctx.log.add(f"freezers/{part.label}/{name}/is_frozen", freezer.is_frozen(ctx.clock))
