"""The splits that a ``manifest.json``, a ``splits.json`` or a ``train.txt`` and its like list beside the cases."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError, listed
from eddyform.core.text import decode_text
from eddyform.sources.case_tables import comparable, listed_name
from eddyform.sources.memory import Notices
from eddyform.sources.reading import reading

MANIFESTS = ("splits.json", "manifest.json")
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= {"val": "valid", "valid": "valid", "validation": "valid"}
SPLIT_LISTS = tuple(f"{word}.txt" for word in SPLIT_WORDS)
# AirfRANS lists the splits of four tasks. The first that a manifest has counts.
_TASKS = ("", "full_", "scarce_", "reynolds_", "aoa_")


def listed_splits(file: Path, cases: Sequence[str]) -> dict[str, list[str]] | None:
    """The cases of each split in their own order, or None unless the file gives a training split and another."""
    notices = Notices()
    lists = _split_lists(_read(file, notices))
    return _splits(file, lists, cases, notices) if lists else None


def splits_in_lists(files: Sequence[Path], cases: Sequence[str]) -> dict[str, list[str]] | None:
    """The same for files such as ``train.txt``, with a case on each line."""
    lists = []
    for file in files:
        with reading(file, "a readable list of cases"):
            lines = decode_text(file.read_bytes()).splitlines()
        lists.append((SPLIT_WORDS[file.stem.lower()], [line.strip() for line in lines if line.strip()]))
    present = set(map(comparable, cases))
    if not any(listed_name(name) in present for _, names in lists for name in names[:100]):
        return None  # they hold something else
    return _splits(files[0].with_name("*.txt"), lists, cases, Notices())


def _splits(
    file: Path, lists: Sequence[tuple[str, list[Any]]], cases: Sequence[str], notices: Notices
) -> dict[str, list[str]] | None:
    split_by_name: dict[str, str] = {}
    for split, names in lists:
        for name in (listed_name(str(each)) for each in names):
            if split_by_name.setdefault(name, split) != split:
                raise DataError(f"{file} lists {name} for both {split_by_name[name]} and {split}. Take it out of one.")
    present = {comparable(case): case for case in cases}
    if absent := [name for name in split_by_name if name not in present]:
        notices.once(file, f"it lists cases that are not there: {listed(absent, 3)}")
    splits = {
        split: own
        for split in ("train", "valid", "test")
        if (own := [case for name, case in present.items() if split_by_name.get(name) == split])
    }
    if "train" not in splits or len(splits) < 2:
        notices.once(file, "its splits are not used, since they need a case for training and one to hold out")
        return None
    if omitted := [case for name, case in present.items() if name not in split_by_name]:
        notices.once(file, f"it puts these cases in no split: {listed(omitted, 3)}")
    return splits


def _read(file: Path, notices: Notices) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if twice := [key for key in counts if counts[key] > 1 and key.lower().rpartition("_")[2] in SPLIT_WORDS]:
            raise DataError(f"{file} has the key {twice[0]} twice. Join the two lists.")
        return dict(pairs)

    with reading(file, "a readable manifest"):
        try:
            return json.loads(decode_text(file.read_bytes()), object_pairs_hook=without_repeats)
        except json.JSONDecodeError as error:
            # Other programs write files of this name too, so it may never have been meant to list splits.
            notices.once(file, f"any splits in it are not used, since it is not valid JSON ({error})")
            return None


def _split_lists(manifest: Any) -> list[tuple[str, list[Any]]]:
    if not isinstance(manifest, Mapping):
        return []
    lists = {key.lower(): names for key, names in manifest.items() if isinstance(names, list)}
    if "scarce_train" in lists and "full_test" in lists:  # the task with few cases has no test of its own
        lists.setdefault("scarce_test", lists["full_test"])
    for task in _TASKS:
        found = [(split, lists[task + word]) for word, split in SPLIT_WORDS.items() if task + word in lists]
        if "train" in dict(found):
            return found
    return _split_lists(manifest.get("splits"))
