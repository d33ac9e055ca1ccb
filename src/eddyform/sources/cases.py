"""Which files and folders are the cases, in what order, and which split each belongs to."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.memory import Notices
from eddyform.sources.reading import reading
from eddyform.sources.registry import format_of

PARAMETER_FILES = ("parameters.json", "parameters.yaml", "parameters.yml")
PARAMETER_TABLE = "parameters.csv"
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= {"val": "valid", "valid": "valid", "validation": "valid"}


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts case_2 before case_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the subfolders in natural order, without hidden ones and parameter files."""
    with reading(folder, "a readable folder"):
        entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
    ignored = (*PARAMETER_FILES, PARAMETER_TABLE)
    entries = [entry for entry in entries if not entry.name.startswith((".", "__")) and entry.name not in ignored]
    return [folder / e.name for e in entries if not e.is_dir()], [folder / e.name for e in entries if e.is_dir()]


def chosen(files: Iterable[Path], kind: str, layout: Layout) -> list[Path]:
    """The files of one format. Text tables have all sorts of endings, so a pattern may name any for them."""
    if layout.files is None:
        return [file for file in files if format_of(file) == kind]
    kinds = (kind, None) if kind == "csv" else (kind,)
    return [file for file in files if fnmatchcase(file.name, layout.files) and format_of(file) in kinds]


def files_of(folder: Path, kind: str, layout: Layout, notices: Notices) -> list[Path]:
    """The files of one format in a folder, with a warning about data in other formats."""
    files, _ = contents(folder)
    if layout.files is None:
        others = [file.name for file in files if format_of(file) not in (kind, None)]
        notices.skipped(folder, others, f"the format is {kind}; layout.format chooses another")
    return chosen(files, kind, layout)


def split_of(name: str) -> str | None:
    found = {_SPLITS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _SPLITS}
    return found.pop() if len(found) == 1 else None


def find_cases(path: Path, cases_in: Callable[[Path], Sequence[Path]]) -> dict[str, Path]:
    """Name -> file or folder. ``cases_in`` lists the cases of a folder, which may be that folder itself."""
    if not path.is_dir():
        return {path.stem: path}
    parts = [folder for folder in contents(path)[1] if folder.name.lower() in _SPLITS]
    if len(parts) < 2:
        found = [(_name(case), case) for case in cases_in(path)]
    else:
        found = [(f"{part.name}_{_name(case)}", case) for part in parts for case in cases_in(part)]
        files, folders = contents(path)
        others = [file for file in files if format_of(file)] + [folder for folder in folders if folder not in parts]
        Notices().skipped(path, [other.name for other in others], "outside the folders of the splits")
    cases: dict[str, Path] = {}
    for name, case in sorted(found, key=lambda pair: natural_key(pair[0])):
        if cases.setdefault(name, case) != case:
            raise DataError(f"{cases[name]} and {case} would both be the case {name}. Move one away.")
    if not cases:
        raise DataError(f"{path} holds no cases. Check the path, and layout.format and layout.files if you set them.")
    return cases


def _name(case: Path) -> str:
    return Path(os.path.abspath(case)).name if case.is_dir() else case.stem


def find_splits(origin: Path, cases: Iterable[str]) -> dict[str, list[str]] | None:
    """The splits, if the names of the cases give a training split and another. test_1, test_2, ... give none."""
    groups: dict[str | None, list[str]] = {}
    for case in cases:
        groups.setdefault(_SPLITS.get(case.partition("_")[0].lower()) or split_of(case), []).append(case)
    if "train" not in groups or not groups.keys() & {"valid", "test"}:
        return None
    if None in groups:
        problem = f"the names of the cases say which are for training, but {groups[None][0]} does not"
        raise DataError(f"{origin}: {problem}. Put train, valid or test in its name, or move it away.")
    return {split: groups[split] for split in ("train", "valid", "test") if split in groups}


def fingerprint_of(files: Iterable[Path], layout: object) -> str:
    """A digest of the layout and of the name, size and modification time of those files that exist."""
    stats = [(file.parts[-2:], (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files if file.exists()]
    return hashlib.sha256(repr((sorted(stats), layout)).encode()).hexdigest()


def kept_frames(where: object, count: int, first_frame: int | None) -> range:
    if not (kept := range(count)[first_frame:]):
        remedy = "Lower layout.first_frame, or move the case away." if count else "Move the case away."
        raise DataError(f"{where} has {count} frames, which leaves none to read. {remedy}")
    return kept
