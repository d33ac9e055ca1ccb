"""The folder of one run: ``<output_path>/<stage_name>/<stage_id>``."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from eddyform.core.errors import CheckpointError, UserError
from eddyform.store.atomic import write_text
from eddyform.store.checkpoints import Checkpoints

FORMAT_VERSION = 1
COUNTERS = ("epoch", "update", "sample")

Record = dict[str, float]
"""What was logged at one update, with ``epoch``, ``update`` and ``sample``."""


class RunStore:
    """Opening a store touches nothing, so it also serves to read other runs, UPT's included."""

    def __init__(self, output_path: Path, stage_name: str, stage_id: str) -> None:
        self.output_path = output_path
        self.stage_name = stage_name
        self.stage_id = stage_id
        self.root = output_path / stage_name / stage_id
        self.checkpoints = Checkpoints(self.root / "checkpoints")
        self.metrics_file = self.root / "metrics.jsonl"

    def sibling(self, stage_id: str, stage_name: str | None = None) -> "RunStore":
        return RunStore(self.output_path, stage_name or self.stage_name, stage_id)

    def create(self) -> None:
        try:
            self.root.mkdir(parents=True)
        except FileExistsError:
            raise UserError(
                f"{self.root} exists already, and nothing in it was touched. Choose another --stage_id, or continue "
                f"that run with --resume_stage_id {self.stage_id}."
            ) from None
        except OSError as error:
            raise UserError(f"cannot create {self.root}: {error.strerror}. Choose another --output_path.") from error

    def file(self, *parts: str) -> Path:
        """A path in the run folder, with the folders above it created."""
        path = self.root.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_yaml(self, name: str, contents: Mapping[Any, Any], *, sort_keys: bool = True) -> None:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        write_text(self.root / name, yaml.dump(dict(contents), Dumper=dumper, sort_keys=sort_keys, allow_unicode=True))

    def read_yaml(self, name: str) -> dict[Any, Any]:
        """The file's mapping, which is empty if there is no such file."""
        path = self.root / name
        if not path.is_file():
            return {}
        try:
            contents = yaml.load(path.read_text("utf-8"), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise CheckpointError(f"{path} is damaged: it is not valid YAML") from error
        return contents if isinstance(contents, dict) else {}

    def records(self) -> Iterator[Record]:
        """The logged history: from ``metrics.jsonl``, or for a run of UPT's from ``primitive/entries.yaml``."""
        if not self.metrics_file.is_file():
            by_update: dict[int, Record] = {}
            for key, values in self.read_yaml("primitive/entries.yaml").items():
                for update, value in values.items():
                    by_update.setdefault(update, {"update": update})[key] = value
            yield from (by_update[update] for update in sorted(by_update))
            return
        with self.metrics_file.open(encoding="utf-8") as file:
            for line in file:
                if line.endswith("\n"):  # a killed or a live run may be in the middle of its last line
                    yield {key: float(v) if isinstance(v, str) else v for key, v in json.loads(line).items()}


def as_json_line(record: Record) -> str:
    """JSON has no NaN or infinity, so those are written as the strings ``nan``, ``inf`` and ``-inf``."""
    return json.dumps({key: value if math.isfinite(value) else str(value) for key, value in record.items()}) + "\n"
