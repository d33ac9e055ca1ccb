"""The metric log in Weights & Biases."""

import logging
import netrc
import os
from collections.abc import Iterator, Mapping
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
    """Logs each record at step = update. Whatever goes wrong in the tracker, the run goes on without it."""

    def __init__(self, settings: WandbRun, store: RunStore) -> None:
        self._run: Any = None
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
                self._run.log(row, step=int(record["update"]), commit=True)

    def write_config(self, config: Mapping[str, Any]) -> None:
        if self._run is not None:
            with self._contained("store the config"):
                self._run.config.update(numbered_lists(config), allow_val_change=True)

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        if self._run is not None:
            with self._contained("finish"):
                folder = Path(self._run.dir).parent
                self._run.summary.update(dict(summary))
                self._run.finish(exit_code=int(failed))
                if self._offline:
                    logger.info(f"to upload this run: wandb sync {folder}")

    def _start(self, settings: WandbRun, store: RunStore) -> None:
        import wandb  # takes a second to import

        self._run = wandb.init(
            mode="offline" if self._offline else "online",
            id=store.stage_id,
            name=settings.name,
            job_type=store.stage_name,
            entity=settings.entity,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "eddyform",
            tags=settings.tags or None,
            notes=settings.notes,
            group=settings.group,
            dir=store.root,
            reinit="create_new",
            settings=wandb.Settings(quiet=True, console="off", **({"base_url": settings.host} if settings.host else {})),
        )
        for counter in COUNTERS:
            self._run.define_metric(counter, hidden=True)
        self._run.define_metric("*", step_metric="update")
        if not self._offline:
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
