"""The metric log in Weights & Biases."""

import logging
import netrc
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from eddyform.core.names import new_stage_id
from eddyform.store.folder_sink import numbered_lists
from eddyform.store.metric_log import Histogram, Media
from eddyform.store.run_store import COUNTERS, Record, RunStore

logger = logging.getLogger(__name__)

_NOTE = "wandb/progress.yaml"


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


class WandbSink:
    """Logs each record at step = update. Whatever goes wrong in the tracker, the run goes on without it.

    A run that continues in its own folder keeps its wandb id. Of its ``history`` it sends only what wandb may lack:
    online the server says how far it got, offline a note from the last clean end does. wandb drops a step that is not
    its highest, so updates that are done a second time, and all after the curves of earlier runs, take later steps.
    """

    def __init__(self, settings: WandbRun, store: RunStore, history: Sequence[Record]) -> None:
        self._run: Any = None
        self._works = True
        self._store = store
        self._noted = store.read_yaml(_NOTE)
        self._next_step = self._shift = 0
        self._sent_through = -1
        self._resumed_at = int(history[-1]["update"]) if history else -1
        self._offline = settings.mode == "offline"
        if not self._offline and not _has_login(settings.host):
            logger.warning("wandb has no login on this machine, so it logs offline. To go online: wandb login")
            self._offline = True
        run_id = self._noted.get("id") or re.sub(r"[^\w.-]", "-", store.stage_id)
        with self._contained("start"):
            if not self._offline:
                self._offline = not self._go_online(settings, run_id)
            if self._offline:
                self._start(settings, run_id)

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
                for record in records if self._sent_through < 0 else ():
                    self._log({f"{name}/{key}": value for key, value in record.items()}, self._shift)
                    self._shift += 1

    def write_config(self, config: Mapping[str, Any]) -> None:
        if self._works:
            with self._contained("store the config"):
                self._run.config.update(numbered_lists(config), allow_val_change=True)

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        if self._run is not None:
            with self._contained("finish"):
                folder = Path(self._run.dir).parents[1]
                self._run.summary.update(dict(summary))
                self._run.finish(exit_code=int(failed))
                if self._offline:
                    self._note(next_step=self._next_step, update=self._sent_through)
                    logger.info(f"to upload this run: wandb sync {shlex.quote(str(folder))}/offline-run-*")

    def _log(self, row: Mapping[str, Any], step: int) -> None:
        step = max(step, self._next_step)
        self._run.log(row, step=step, commit=True)
        self._next_step = step + 1

    def _note(self, **entries: int | str) -> None:
        self._noted |= entries
        self._store.write_yaml(_NOTE, self._noted)

    def _go_online(self, settings: WandbRun, run_id: str) -> bool:
        for candidate in [run_id] if "id" in self._noted else [run_id, f"{run_id}-{new_stage_id()}"]:
            try:
                self._start(settings, candidate)
                return True
            except Exception as error:
                logger.warning(f"wandb cannot go online as '{candidate}': {error}")
        return False

    def _start(self, settings: WandbRun, run_id: str) -> None:
        import wandb  # takes a second to import

        self._run = wandb.init(
            mode="offline" if self._offline else "online",
            id=run_id,
            # A new folder must not add to an old run that happens to have its id.
            resume=None if self._offline else "allow" if "id" in self._noted else "never",
            name=settings.name,
            job_type=self._store.stage_name,
            entity=settings.entity,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "eddyform",
            tags=settings.tags or None,
            notes=settings.notes,
            group=settings.group,
            dir=self._store.root.resolve(),
            reinit="create_new",
            settings=wandb.Settings(
                quiet=True, console="off", **({"base_url": settings.host} if settings.host else {})
            ),
        )
        for counter in COUNTERS:
            self._run.define_metric(counter)
        self._run.define_metric("*", step_metric="update")
        self._note(id=run_id)
        if self._offline:
            self._next_step, self._sent_through = self._noted.get("next_step", 0), self._noted.get("update", -1)
        else:
            self._next_step, self._sent_through = self._run.step, int(self._run.summary.get("update", -1))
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


def _has_login(host: str | None) -> bool:
    """Asked here because wandb itself would prompt for a key, and a batch job would wait for ever."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    address = urlsplit(host or os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai")
    try:
        logins = netrc.netrc(os.environ.get("NETRC"))
    except (OSError, netrc.NetrcParseError):
        return False
    return address.netloc in logins.hosts or address.hostname in logins.hosts
