"""MeshGraphNets' TFRecord files: a trajectory in each record, and a ``meta.json`` that gives their shapes."""

import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_extra
from eddyform.sources.cases import files_of, fingerprint_of
from eddyform.sources.formats.arrays.array_files import ArrayFiles
from eddyform.sources.formats.arrays.array_layout import make_plan
from eddyform.sources.formats.arrays.array_plan import Plan
from eddyform.sources.formats.arrays.array_source import ArraySource
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.layout import Layout
from eddyform.sources.reading import reading
from eddyform.sources.source import Source

_META = "meta.json"
_HEAD = struct.Struct("<Q4x")  # the length of a record and its checksum. The record's own checksum follows the record
_CHECKSUM_BYTES = 4
_WHAT = "a readable, uncompressed TFRecord file"
_AS_NPZ = "Save each trajectory as a .npz file instead, with pos (N, d), cells (M, 3), and each field as (T, N, C)."


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return ArraySource(path, _RecordFiles(path, layout, targets_optional), layout)


class _RecordFiles(ArrayFiles):
    """Each record is a group of its file, and so a case."""

    def __init__(self, path: Path, layout: Layout, targets_optional: bool) -> None:
        self._records: dict[Path, _Records] = {}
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
        if place not in self._records:
            self._records[place] = _Records(place)
        return self._records[place]


class _Records(Mapping[str, Archive]):
    """The arrays of each record of a file by its number. A record is read whole whenever it is asked for."""

    def __init__(self, file: Path) -> None:
        self._file, self._meta, self._spans = file, _read_meta(file), _spans_of_records(file)

    def __contains__(self, number: object) -> bool:
        return number in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, number: str) -> Archive:
        tfrecord = import_extra("tfrecord", "tfrecord", "Reading TFRecord files")
        start, length = self._spans[number]
        with reading(self._file, f"a TFRecord file that fits its {_META}"), self._file.open("rb") as stream:
            stream.seek(start)
            record = stream.read(length)
            if stream.read(_CHECKSUM_BYTES) != tfrecord.TFRecordWriter.masked_crc(record):
                raise DataError(f"{self._file}: record {number} does not match its checksum. Copy the file again.")
            features = tfrecord.example_pb2.Example.FromString(record).features.feature
            arrays = {}
            for name, stated in self._meta["features"].items():
                values = np.frombuffer(b"".join(features[name].bytes_list.value), stated["dtype"])
                arrays[name] = values.reshape(stated["shape"][1:] if stated["type"] == "static" else stated["shape"])
            if self._meta.get("dt"):
                arrays.setdefault("time", self._meta["dt"] * np.arange(self._meta["trajectory_length"]))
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


def _spans_of_records(file: Path) -> dict[str, tuple[int, int]]:
    """Return where each record starts and how long it is. The library finds that only by reading them all."""
    spans: dict[str, tuple[int, int]] = {}
    with reading(file, _WHAT), file.open("rb") as stream:
        size, start = file.stat().st_size, 0
        while start < size or not spans:
            stream.seek(start)
            (length,) = _HEAD.unpack(stream.read(_HEAD.size))
            spans[str(len(spans))] = start + _HEAD.size, length
            start += _HEAD.size + length + _CHECKSUM_BYTES
        if start > size:
            raise EOFError("it ends within a record")
    return spans
