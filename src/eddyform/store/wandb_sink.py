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

from eddyform.store.folder_sink import numbered_lists
from eddyform.store.metric_log import Histogram, Media
from eddyform.store.run_store import COUNTERS, Record, RunStore

logger = logging.getLogger(__name__)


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

    A run that continues in its own folder keeps its wandb id, and sends only the steps that wandb may lack: online
    the server says which, offline a note from the last clean end does. The curves of earlier runs take the first
    steps and shift the rest.
    """

    def __init__(self, settings: WandbRun, store: RunStore) -> None:
        self._run: Any = None
        self._note = store.root / "wandb" / "next_step"
        self._next_step = self._shift = 0
        self._offline = settings.mode == "offline"
        if not self._offline and not _has_login(settings.host):
            logger.warning("wandb has no login on this machine, so it logs offline. To go online: wandb login")
            self._offline = True
        with self._contained("start"):
            try:
                self._start(settings, store)
            except Exception as error:
                if self._offline:
                    raise
                logger.warning(f"wandb cannot go online ({error}), so it logs offline")
                self._offline = True
                self._start(settings, store)

    def write(self, record: Record, media: Mapping[str, Media]) -> None:
        if self._run is not None:
            with self._contained("log"):
                row = {**record, **{key: _as_media(item) for key, item in media.items()}}
                self._log(row, self._shift + int(record["update"]))

    def write_earlier(self, name: str, records: Sequence[Record]) -> None:
        if self._run is not None:
            with self._contained("log"):
                self._run.define_metric(f"{name}/*", step_metric=f"{name}/update")
                for record in records:
                    self._log({f"{name}/{key}": value for key, value in record.items()}, self._shift)
                    self._shift += 1

    def write_config(self, config: Mapping[str, Any]) -> None:
        if self._run is not None:
            with self._contained("store the config"):
                self._run.config.update(numbered_lists(config), allow_val_change=True)

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        if self._run is not None:
            with self._contained("finish"):
                folder = Path(self._run.dir).parents[1]
                self._run.summary.update(dict(summary))
                self._run.finish(exit_code=int(failed))
                if self._offline:
                    self._note.write_text(str(self._next_step))
                    logger.info(f"to upload this run: wandb sync {shlex.quote(str(folder))}/offline-run-*")

    def _log(self, row: Mapping[str, Any], step: int) -> None:
        if step >= self._next_step:
            self._run.log(row, step=step, commit=True)
            self._next_step = step + 1

    def _start(self, settings: WandbRun, store: RunStore) -> None:
        import wandb  # takes a second to import

        self._run = wandb.init(
            mode="offline" if self._offline else "online",
            id=re.sub(r"[^\w.-]", "-", store.stage_id),
            resume=None if self._offline else "allow",
            name=settings.name,
            job_type=store.stage_name,
            entity=settings.entity,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "eddyform",
            tags=settings.tags or None,
            notes=settings.notes,
            group=settings.group,
            dir=store.root,
            reinit="create_new",
            settings=wandb.Settings(
                quiet=True, console="off", **({"base_url": settings.host} if settings.host else {})
            ),
        )
        for counter in COUNTERS:
            self._run.define_metric(counter)
        self._run.define_metric("*", step_metric="update")
        if self._offline:
            noted = self._note.read_text() if self._note.is_file() else ""
            self._next_step = int(noted) if noted.isdigit() else 0
        else:
            self._next_step = self._run.step
            logger.info(f"wandb: {self._run.url}")

    @contextmanager
    def _contained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning(f"wandb failed to {doing} ({error}). The run goes on; metrics.jsonl has everything.")
            self._run = None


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
