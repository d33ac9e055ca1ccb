"""Files that list other files: series in time, the blocks of one time, and the pieces of a parallel run."""

import json
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from eddyform.core.errors import DataError
from eddyform.files.text import decode_text
from eddyform.sources.reading import reading

SERIES_SUFFIXES = (".pvd", ".series")
_CONTAINER_SUFFIXES = (".vtm", ".vtmb", ".vtpc", ".vtpd", ".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts")


@dataclass(frozen=True)
class Listed:
    """One file of a series. ``name`` is that of its part, where a time has several."""

    time: float
    file: Path
    name: str | None = None
    is_foam_patch: bool = False


def is_series(file: Path) -> bool:
    return file.suffix.lower() in SERIES_SUFFIXES


def listed_frames(index: Path) -> list[Listed]:
    """Return what a .pvd or .series file lists, in the order of time."""
    with reading(index, f"a readable {index.suffix} file"):
        entries = _pvd_entries(index) if index.suffix.lower() == ".pvd" else _series_entries(index)
    if not entries:
        raise DataError(f"{index} lists no files. Write it again, or move it away.")
    if missing := next((entry.file for entry in entries if not entry.file.exists()), None):
        raise DataError(f"{missing} is missing, though {index.name} lists it. Restore it, or move the case away.")
    seen: dict[tuple[float, str | None], Path] = {}
    for entry in entries:
        if seen.setdefault((entry.time, entry.name), entry.file) != entry.file:
            both = f"{seen[entry.time, entry.name].name} and {entry.file.name}"
            remedy = "If a restart wrote that time again, remove the earlier entry. Parts need different part numbers."
            raise DataError(f"{index} lists both {both} for the time {entry.time:g}. {remedy}")
    return sorted(dict.fromkeys(entries), key=lambda entry: entry.time)


def referenced_files(file: Path, depth: int = 4) -> list[Path]:
    """Return the files that hold the blocks or pieces of a container, and theirs in turn. Other files have none."""
    if file.suffix.lower() not in _CONTAINER_SUFFIXES or not depth:
        return []
    with reading(file, f"a readable {file.suffix} file"):
        names = [element.get("file") or element.get("Source") for element in ElementTree.parse(file).iter()]
    pieces = [_beside(file, name) for name in names if name]
    return [*pieces, *(inner for piece in pieces if piece.exists() for inner in referenced_files(piece, depth - 1))]


def _pvd_entries(index: Path) -> list[Listed]:
    elements = list(ElementTree.parse(index).getroot().iter("DataSet"))
    has_parts = len({(element.get("group", ""), element.get("part", "0")) for element in elements}) > 1
    entries = []
    for element in elements:
        name = element.get("name") or f"{element.get('group') or 'part'}_{element.get('part', '0')}"
        time, file = float(element.get("timestep") or 0), _beside(index, element.attrib["file"])
        entries.append(Listed(time, file, name if has_parts else None))
    return entries


def _series_entries(index: Path) -> list[Listed]:
    entries = []
    for item in json.loads(decode_text(index.read_bytes()))["files"]:
        file, frames = _beside(index, item["name"]), Path(index.stem)
        # foamToVTK -legacy lists "_0" in cav.vtk.series for the file cav_0.vtk.
        completed = _beside(index, f"{frames.stem}{item['name']}{frames.suffix}")
        entries.append(Listed(float(item["time"]), completed if not file.suffix and not file.exists() else file))
    return entries


def _beside(index: Path, name: str) -> Path:
    return index.parent / name.replace("\\", "/")
