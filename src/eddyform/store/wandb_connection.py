"""Starting and ending a run in the wandb client. wandb takes a second to import, so that waits until it is used."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from eddyform.core.names import new_stage_id
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)

_UPLOAD_SECONDS = 60.0
_CLEANUP_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class WandbRun:
    mode: Literal["online", "offline"]
    name: str
    host: str | None = None
    entity: str | None = None
    project: str | None = None
    tags: tuple[str, ...] = ()
    notes: str | None = None
    group: str | None = None
    hides_command: bool = False


def sweep_run_id() -> str | None:
    """Return the id that a sweep agent has given to this process's run, if an agent started it."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def refusal_of(**setting: object) -> str | None:
    """Say why the client would refuse this value of one of its settings, or return None if it takes it."""
    import wandb
    from pydantic import ValidationError

    try:
        wandb.Settings(**setting)
    except ValidationError as error:
        return str(error.errors()[0]["msg"]).removeprefix("Value error, ")
    except wandb.Error as error:
        return str(error)
    return None


class WandbConnection:
    """One run in the client, from ``open`` to ``finish``.

    Attributes:
        run: wandb's own object, once it is open.
        offline: Whether the run is only written to the disk, as asked or because the server cannot be used.
    """

    def __init__(self, settings: WandbRun, store: RunStore) -> None:
        self.run: Any = None
        self.offline = settings.mode == "offline"
        self._settings, self._store = settings, store
        # wandb announces its background service in this variable. One that was there before is someone else's.
        self._owns_service = "WANDB_SERVICE" not in os.environ
        self._upload_seconds = _UPLOAD_SECONDS
        self._finishing: threading.Thread | None = None

    def open(self, run_id: str, *, continues: bool) -> None:
        """Go online if possible, and else offline. ``continues`` says that the id is this folder's already."""
        import wandb

        resolved = wandb.setup().settings
        self._upload_seconds = resolved.finish_timeout or _UPLOAD_SECONDS
        host = self._settings.host or resolved.base_url
        if not self.offline and not has_login(host):
            logger.warning(f"wandb has no login, so it logs offline. To go online: wandb login --host {host}")
            self.offline = True
        if not self.offline:
            try:
                self._go_online(run_id, continues=continues)
            except Exception as error:
                logger.warning(f"wandb cannot go online at {host}, so it logs offline: {error}")
                self.offline = True
        if self.offline:
            self._start(run_id, resume=None)

    def finish(self, last_words: Callable[[], None]) -> None:
        """Call ``last_words`` and end the service in the background, since both may wait for the server."""

        def work() -> None:
            last_words()
            self._end_service()

        self._finishing = threading.Thread(target=work, name="wandb", daemon=True)
        self._finishing.start()

    def wait(self) -> None:
        """Wait for ``finish``. The client gives up its upload by itself; this limit is for when it hangs too."""
        finishing, self._finishing = self._finishing, None
        if finishing is not None:
            finishing.join(self._upload_seconds + _CLEANUP_SECONDS)
            if finishing.is_alive():
                logger.warning("wandb does not answer, so the run ends without it. metrics.jsonl has everything")

    def _go_online(self, run_id: str, *, continues: bool) -> None:
        import wandb

        if continues or sweep_run_id():  # the server creates a sweep's run before the agent starts it
            self._start(run_id, resume="allow" if continues else None)
            return
        try:
            self._start(run_id, resume="never")
        except wandb.errors.UsageError:
            # A new folder must not add to an old run that happens to have its id.
            new_id = f"{run_id}-{new_stage_id()}"
            self._start(new_id, resume="never")
            logger.warning(f"wandb has a run '{run_id}' already, so this one is '{new_id}' there")

    def _start(self, run_id: str, resume: Literal["allow", "never"] | None) -> None:
        import wandb

        settings, session = self._settings, wandb.setup()
        project = settings.project or session.settings.project or "eddyform"
        address: dict[str, Any] = {}
        if not sweep_run_id():  # an agent puts these into the environment
            address = {"id": run_id, "entity": settings.entity, "project": project}
        options: dict[str, Any] = {"base_url": settings.host} if settings.host else {}
        if settings.hides_command:
            options["x_disable_meta"] = True  # the metadata has the command line
        try:
            self.run = wandb.init(
                mode="offline" if self.offline else "online",
                resume=resume,
                name=settings.name,
                job_type=self._store.stage_name,
                tags=settings.tags or None,
                notes=settings.notes,
                group=settings.group,
                dir=self._store.root.resolve(),
                reinit="create_new",
                settings=wandb.Settings(
                    quiet=True,
                    console="off",
                    finish_timeout=self._upload_seconds,
                    finish_timeout_raises=True,
                    **options,
                ),
                **address,
            )
        except Exception:
            # The service keeps the id of a failed start as "in use", and would refuse it to the offline run.
            session.ensure_service().inform_finish(run_id=sweep_run_id() or run_id)
            raise

    def _end_service(self) -> None:
        """End wandb's service now. At exit, wandb would print a traceback if a signal had ended it already."""
        if self._owns_service:
            with suppress(Exception, SystemExit):
                import wandb

                wandb.teardown()


def has_login(host: str) -> bool:
    """Say whether a key is stored. ``wandb.init`` would prompt for one, and ``wandb.login`` rewrites settings."""
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="eddyform", prompt=False, update_session=False) is not None
