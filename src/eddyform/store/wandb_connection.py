"""Starting a run in the wandb client. wandb takes a second to import, so that waits until it is used."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from eddyform.core.names import new_stage_id
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)

UPLOAD_SECONDS = 60.0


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


def has_login(host: str) -> bool:
    """Say whether a key is stored. ``wandb.init`` would prompt for one, and ``wandb.login`` rewrites settings."""
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="eddyform", prompt=False, update_session=False) is not None


def open_run(settings: WandbRun, store: RunStore, run_id: str, *, continues: bool) -> Any:
    """Return wandb's run, online if asked for and possible. ``continues`` says that the id is this folder's already."""
    import wandb

    host = settings.host or wandb.setup().settings.base_url
    if settings.mode == "online" and not has_login(host):
        logger.warning(f"wandb has no login, so it logs offline. To go online: wandb login --host {host}")
    elif settings.mode == "online":
        try:
            return _go_online(settings, store, run_id, continues)
        except Exception as error:
            logger.warning(f"wandb cannot go online at {host}, so it logs offline: {error}")
    return _start(replace(settings, mode="offline"), store, run_id, resume=None)


def _go_online(settings: WandbRun, store: RunStore, run_id: str, continues: bool) -> Any:
    import wandb

    if continues or sweep_run_id():  # the server creates a sweep's run before the agent starts it
        return _start(settings, store, run_id, resume="allow" if continues else None)
    try:
        return _start(settings, store, run_id, resume="never")
    except wandb.errors.UsageError:  # a new folder must not add to an old run that happens to have its id
        run = _start(settings, store, f"{run_id}-{new_stage_id()}", resume="never")
        logger.warning(f"wandb has a run '{run_id}' already, so this one is '{run.id}' there")
        return run


def _start(settings: WandbRun, store: RunStore, run_id: str, resume: Literal["allow", "never"] | None) -> Any:
    import wandb

    session = wandb.setup()
    address: dict[str, Any] = {}
    if not sweep_run_id():  # an agent puts these into the environment
        project = settings.project or session.settings.project or "eddyform"
        address = {"id": run_id, "entity": settings.entity, "project": project}
    options: dict[str, Any] = {"finish_timeout": session.settings.finish_timeout or UPLOAD_SECONDS}
    if settings.host:
        options["base_url"] = settings.host
    if settings.hides_command:
        options["x_disable_meta"] = True  # the metadata has the command line
    try:
        return wandb.init(
            mode=settings.mode,
            resume=resume,
            name=settings.name,
            job_type=store.stage_name,
            tags=settings.tags or None,
            notes=settings.notes,
            group=settings.group,
            dir=store.root.resolve(),
            reinit="create_new",
            settings=wandb.Settings(quiet=True, console="off", finish_timeout_raises=True, **options),
            **address,
        )
    except Exception:
        # The service keeps the id of a failed start as "in use", and would refuse it to the offline run.
        session.ensure_service().inform_finish(run_id=sweep_run_id() or run_id)
        raise
