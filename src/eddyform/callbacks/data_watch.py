"""Keeping an eye on the data's files during training."""

from eddyform.datasets.watch import DataWatch
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context


class WatchData(Callback):
    """Checks that the data's files do not change. Only the first rank looks, which spares a shared file system."""

    takes_interval = "no"
    name = "data watch"

    def __init__(self, watch: DataWatch) -> None:
        self._watch = watch

    def on_start(self, ctx: Context) -> None:
        if ctx.world.is_main:
            self._watch.look_at_all()

    def after_update(self, ctx: Context) -> None:
        if ctx.world.is_main:
            self._watch.look_now_and_then()

    on_end = on_start
