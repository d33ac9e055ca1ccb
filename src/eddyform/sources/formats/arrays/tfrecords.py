"""MeshGraphNets' TFRecord files: a trajectory in each record, and a ``meta.json`` that gives their shapes."""

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_extra
from eddyform.sources.cases import files_of, fingerprint_of
from eddyform.sources.formats.arrays.array_files import ArrayFiles
from eddyform.sources.formats.arrays.array_layout import Plan, make_plan
from eddyform.sources.formats.arrays.array_source import ArraySource
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LazyMapping
from eddyform.sources.reading import reading
from eddyform.sources.source import Source

_META = "meta.json"
_HEAD = struct.Struct("<Q4x")  # the length of a record and its checksum. The record's own checksum follows the record
_CHECKSUM_BYTES = 4
_AS_NPZ = "Save each trajectory as a .npz file instead, with pos (N, d), cells (M, 3), and each field as (T, N, C)."


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return ArraySource(path, _RecordFiles(path, layout, targets_optional), layout)


class _RecordFiles(ArrayFiles):
    """Each record is a group of its file, and so a case."""

    def __init__(self, path: Path, layout: Layout, targets_optional: bool) -> None:
        self._readers: dict[Path, dict[str, Callable[[], Archive]]] = {}
        super().__init__(path, layout, targets_optional)

    def fingerprint(self, case: str) -> str:
        file = self.addresses[case].place
        return fingerprint_of([file, file.with_name(_META)], self.plan.layout)

    def _cases_in(self, folder: Path) -> list[Path]:
        return files_of(folder, "tfrecord", self._layout, self.warn)

    def _make_plan(self, place: Path, layout: Layout, targets_optional: bool) -> Plan:
        self._pattern = "*"
        return make_plan(place, self._groups(place)["0"], replace(layout, format="arrays"), targets_optional)

    def _groups(self, place: Path) -> Mapping[str, Archive]:
        if place not in self._readers:
            meta, spans = _read_meta(place), enumerate(_spans_of_records(place))
            self._readers[place] = {str(number): partial(_record, place, meta, number, *span) for number, span in spans}
        return LazyMapping(self._readers[place])  # a new one each time, so that no record stays in memory


def _record(file: Path, meta: dict[str, Any], number: int, start: int, length: int) -> Archive:
    tfrecord = import_extra("tfrecord", "tfrecord", "Reading TFRecord files")
    with reading(file, f"a TFRecord file that fits its {_META}"), file.open("rb") as stream:
        stream.seek(start)
        record = stream.read(length)
        if stream.read(_CHECKSUM_BYTES) != tfrecord.TFRecordWriter.masked_crc(record):
            raise DataError(f"{file}: record {number} does not match its checksum. Copy the file again.")
        features = tfrecord.example_pb2.Example.FromString(record).features.feature
        arrays = {}
        for name, stated in meta["features"].items():
            values = np.frombuffer(b"".join(features[name].bytes_list.value), stated["dtype"])
            arrays[name] = values.reshape(stated["shape"][1:] if stated["type"] == "static" else stated["shape"])
        if meta.get("dt"):
            arrays.setdefault("time", meta["dt"] * np.arange(meta["trajectory_length"]))
    return {name: Variable(values) for name, values in arrays.items()}


def _read_meta(file: Path) -> dict[str, Any]:
    if not (path := file.with_name(_META)).is_file():
        raise DataError(f"{file} is a TFRecord file, whose arrays need a {_META} beside it for their shapes. {_AS_NPZ}")
    with reading(path, "a description of TFRecord files with features"):
        meta: dict[str, Any] = json.loads(path.read_bytes())
        varying = [name for name, stated in meta["features"].items() if stated["type"] not in ("static", "dynamic")]
        if varying:
            problem = f"{varying[0]} changes its length from frame to frame, and these TFRecord files cannot be read"
            raise DataError(f"{path}: {problem}. Resample the frames onto one mesh. {_AS_NPZ}")
    return meta


def _spans_of_records(file: Path) -> list[tuple[int, int]]:
    """Return where each record starts and how long it is. The library finds that only by reading them all."""
    spans: list[tuple[int, int]] = []
    with reading(file, "a readable, uncompressed TFRecord file"), file.open("rb") as stream:
        size, start = file.stat().st_size, 0
        while start < size or not spans:
            stream.seek(start)
            (length,) = _HEAD.unpack(stream.read(_HEAD.size))
            spans.append((start + _HEAD.size, length))
            start += _HEAD.size + length + _CHECKSUM_BYTES
        if start > size:
            raise EOFError("it ends within a record")
    return spans
