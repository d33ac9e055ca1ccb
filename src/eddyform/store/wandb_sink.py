"""The metric log in Weights & Biases. wandb takes a second to import, so that waits until it is used."""

import logging
import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from eddyform.core.names import new_stage_id
from eddyform.store.metric_log import Histogram, Media, numbered_lists
from eddyform.store.run_store import COUNTERS, Record, RunStore

logger = logging.getLogger(__name__)

_NOTE = "wandb/progress.yaml"
_CLEANUP_SECONDS = 10.0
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


def _open_run(settings: WandbRun, store: RunStore, run_id: str, *, continues: bool) -> Any:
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


class WandbSink:
    """Logs each record at step = update. Whatever goes wrong in the tracker, the run goes on without it.

    A run that continues in its own folder keeps its wandb id. Of its ``history`` it sends only what wandb may lack:
    online the server says how far it got, offline a note from the last clean end does. wandb drops a step that is not
    its highest, so updates that are done a second time, and all after the curves of earlier runs, take later steps.
    """

    def __init__(self, settings: WandbRun, store: RunStore, history: Sequence[Record]) -> None:
        self._run: Any = None
        self._works, self._is_offline = True, True
        # wandb announces its background service in this variable. One that was there before is someone else's.
        self._owns_service = "WANDB_SERVICE" not in os.environ
        self._upload_seconds = UPLOAD_SECONDS
        self._finishing: threading.Thread | None = None
        self._store = store
        self._noted = store.read_yaml(_NOTE)
        self._next_step = self._shift = 0
        self._sent_through = -1
        self._resumed_at = int(history[-1]["update"]) if history else -1
        with self._contained("start"):
            self._start(settings)

    def write(self, record: Record, media: Mapping[str, Media]) -> None:
        update = int(record["update"])
        if self._works and update > min(self._sent_through, self._resumed_at):
            with self._contained("log"):
                row = {**record, **{key: _as_media(item) for key, item in media.items()}}
                self._log(row, self._shift + update)
                self._sent_through = update

    def write_earlier(self, name: str, records: Sequence[Record]) -> None:
        if self._works:
            with self._contained("log"):
                self._run.define_metric(f"{name}/*", step_metric=f"{name}/update")
                if self._sent_through >= 0:
                    return  # they were sent when the run first started
                for record in records:
                    self._log({f"{name}/{key}": value for key, value in record.items()}, self._shift)
                    self._shift += 1

    def write_config(self, config: Mapping[str, Any]) -> None:
        if self._works:
            with self._contained("store the config"):
                self._run.config.update(numbered_lists(config), allow_val_change=True)

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        """Begin the last upload, without waiting for the server. ``wait`` does that."""
        self._finishing = threading.Thread(target=self._finish, args=(summary, failed), name="wandb", daemon=True)
        self._finishing.start()
        if self._is_offline:
            self.wait()

    def wait(self) -> None:
        """Wait for the last upload. The client gives that up by itself; this limit is for when it hangs too."""
        finishing, self._finishing = self._finishing, None
        if finishing is not None:
            finishing.join(self._upload_seconds + _CLEANUP_SECONDS)
            if finishing.is_alive():
                logger.warning("wandb does not answer, so the run ends without it. metrics.jsonl has everything")

    def _finish(self, summary: Mapping[str, Any], failed: bool) -> None:
        if self._run is not None:
            self._upload(summary, failed)
        if self._owns_service:  # at exit, wandb would print a traceback if a signal had ended its service already
            with suppress(Exception, SystemExit):
                import wandb

                wandb.teardown()

    def _upload(self, summary: Mapping[str, Any], failed: bool) -> None:
        sync_folder = Path(self._run.settings.sync_dir)
        try:
            self._run.summary.update(dict(summary))
            self._run.finish(exit_code=int(failed))
            if self._is_offline:
                self._note(next_step=self._next_step, update=self._sent_through)
        except Exception as error:
            logger.warning(
                f"wandb may lack the end of this run ({error}). metrics.jsonl has everything. To upload what wandb "
                f"has recorded: wandb sync {shlex.quote(str(sync_folder))}"
            )
        if self._is_offline:
            logger.info(f"to upload this run: wandb sync {shlex.quote(str(sync_folder.parent))}/offline-run-*")

    def _log(self, row: Mapping[str, Any], step: int) -> None:
        step = max(step, self._next_step)
        self._run.log(row, step=step, commit=True)
        self._next_step = step + 1

    def _note(self, **entries: int | str) -> None:
        self._noted |= entries
        self._store.write_yaml(_NOTE, self._noted)

    def _start(self, settings: WandbRun) -> None:
        run_id = self._noted.get("id") or re.sub(r"[^\w.-]", "-", self._store.stage_id)
        self._run = _open_run(settings, self._store, run_id, continues="id" in self._noted)
        self._is_offline, self._upload_seconds = self._run.offline, self._run.settings.finish_timeout
        for counter in COUNTERS:
            self._run.define_metric(counter)
        self._run.define_metric("*", step_metric="update")
        self._note(id=self._run.id)
        if self._is_offline:
            self._next_step = self._noted.get("next_step", 0)
            self._sent_through = self._noted.get("update", -1)
        else:
            self._next_step = self._run.step
            self._sent_through = int(self._run.summary.get("update", -1))
            logger.info(f"wandb: {self._run.url}")

    @contextmanager
    def _contained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning(f"wandb failed to {doing} ({error}). The run goes on; metrics.jsonl has everything.")
            self._works = False


def _as_media(item: Media) -> Any:
    import wandb

    if isinstance(item, Histogram):
        return wandb.Histogram(np_histogram=(item.counts, item.edges))
    return wandb.Video(str(item), format="gif") if item.suffix == ".gif" else wandb.Image(str(item))
