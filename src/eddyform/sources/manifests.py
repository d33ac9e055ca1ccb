"""The splits that files beside the cases list: a ``splits.json``, lists such as ``train.txt``, or a table's column."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError, listed
from eddyform.files.text import decode_text
from eddyform.sources.formats.tables.table import read_table, text_lines
from eddyform.sources.formats.tables.table_headers import SEPARATORS, split_rows
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.parameters.case_tables import (
    SPLIT_WORDS,
    is_case_table,
    is_name_column,
    listed_name,
    name_column,
    normal_name,
    number_in,
    whole_number,
)
from eddyform.sources.reading import reading

MANIFESTS = ("splits.json", "split.json", "manifest.json")
SPLIT_TABLES = ("splits.csv", "split.csv", "parameters.csv", "results.csv")
LIST_ENDINGS = (".txt", ".csv", ".lst", ".list", ".json")
_MOST_BYTES_OF_A_LIST = 2**24
# AirfRANS lists the splits of four tasks. The first that a manifest has counts.
_TASKS = ("", "full_", "scarce_", "reynolds_", "aoa_")

Splits = dict[str, list[str]]
Lists = Sequence[tuple[str, Sequence[Any]]]


def split_of(name: str) -> str | None:
    """Return the split that the words of a name mention, if they mention exactly one."""
    splits = {SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def may_list_a_split(file: Path) -> bool:
    """Tell by its name and its size whether a file may list the cases of a split."""
    is_named_so = file.suffix.lower() in LIST_ENDINGS and split_of(file.stem) is not None
    return is_named_so and file.is_file() and file.stat().st_size <= _MOST_BYTES_OF_A_LIST


def listed_splits(side_files: Sequence[Path], cases: Sequence[str]) -> Splits | None:
    """Return the cases of each split in their own order, or None if the files of a folder do not divide them."""
    files = {file.name.lower(): file for file in side_files if file.is_file()}
    for name in MANIFESTS:
        if name in files and (splits := _splits(files[name], _split_lists(_read(files[name])), cases)):
            return splits
    lists = [file for file in files.values() if may_list_a_split(file)]
    if lists and (splits := _splits_in_lists(lists, cases)):
        return splits
    for name in SPLIT_TABLES:
        if name in files and (splits := _splits_in_column(files[name], cases)):
            return splits
    return None


def _splits_in_lists(files: Sequence[Path], cases: Sequence[str]) -> Splits | None:
    """Return the splits in files such as ``train.txt`` and ``test_ids.txt``, which have a case on each line."""
    find_case, lists = _case_finder(cases, files[0].parent), []
    for file in files:
        entries = list_entries(file)
        if entries and not find_case(entries[0]) and re.fullmatch(r"[^\W\d]+([ _]?id)?s?", entries[0], re.IGNORECASE):
            entries = entries[1:]  # a header
        if any(map(find_case, entries)):  # or else it holds something else, such as a log
            lists.append((str(split_of(file.stem)), entries))
    return _splits(files[0].with_name(f"*{files[0].suffix}"), lists, cases)


def list_entries(file: Path) -> list[str]:
    """Return the entries of a list of cases, and none for a file that holds something else."""
    if file.suffix.lower() == ".json":
        entries = _read(file)
        return list(map(str, entries)) if isinstance(entries, list) else []
    head = _rows(text_lines(file, only_head=True))
    if len(head) < 2 or all(len(row) == 1 for row in head):
        return [cell for row in _rows(text_lines(file)) for cell in row]
    neighbours = (path.name for path in file.parent.iterdir())
    if file.stem[-1].isdigit() or not is_case_table(file, neighbours, Layout()):
        return []
    table = read_table(file, is_name_column, "the cases.")
    return list(table.columns[str(name_column(table))])


def _rows(lines: Sequence[str]) -> list[list[str]]:
    lines = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    separator = next((mark for mark in ";\t" if lines and mark in lines[0]), ",")
    return [list(filter(None, cells)) for _, cells in split_rows(lines, separator, 0)]


def _splits_in_column(file: Path, cases: Sequence[str]) -> Splits | None:
    head = text_lines(file, only_head=True)[:1]
    for separator in SEPARATORS:
        names = [name.lower() for _, cells in split_rows(head, separator, 0) for name in cells]
        if "split" in names and any(map(is_name_column, names)):
            key, column = names.index(next(filter(is_name_column, names))), names.index("split")
            lists = defaultdict(list)
            for _, cells in split_rows(text_lines(file), separator, 0):
                if len(cells) > max(key, column) and (split := split_of(cells[column])):
                    lists[split].append(cells[key])
            return _splits(file, list(lists.items()), cases)
    return None


def _case_finder(cases: Sequence[str], where: Path) -> Callable[[str], str | None]:
    """Return a function that finds the case which an entry means by its name, its path or its number."""
    by_name = {normal_name(case): case for case in cases}
    by_number = defaultdict(list)
    for case in cases:
        by_number[number_in(case)].append(case)

    def find_case(entry: str) -> str | None:
        for name in (listed_name(entry), *map(normal_name, reversed(re.split(r"[/\\]", entry)))):
            if name in by_name:
                return by_name[name]
        number = whole_number(entry)
        numbered = [] if number is None else by_number[number]
        if len(numbered) > 1:
            problem = f"the splits list {entry}, which may mean {listed(numbered, 2)}"
            raise DataError(f"{where}: {problem}. List their names.")
        return numbered[0] if numbered else None

    return find_case


def _splits(file: Path, lists: Lists, cases: Sequence[str]) -> Splits | None:
    find_case, warn = _case_finder(cases, file), WarnOnce()
    split_by_case: dict[str, str] = {}
    absent = []
    for split, entries in lists:
        for entry in map(str, entries):
            if (case := find_case(entry)) is None:
                absent.append(entry)
            elif split_by_case.setdefault(case, split) != split:
                raise DataError(f"{file} lists {case} for both {split_by_case[case]} and {split}. Take it out of one.")
    omitted = [case for case in cases if case not in split_by_case]
    if absent and omitted and all(whole_number(entry) is not None for entry in absent):
        problem = f"lists the number {absent[0]}, which no case has, and leaves out {omitted[0]}"
        raise DataError(f"{file} {problem}, so it may count otherwise than their names. List the names of the cases.")
    if absent:
        warn.once(file, f"it lists cases that are not there: {listed(absent, 3)}")
    # One list alone divides the cases too.
    named = {split for split, _ in lists}
    if split_by_case and ("train" not in named or named == {"train"}):
        split_by_case |= dict.fromkeys(omitted, "test" if "train" in named else "train")
    elif split_by_case and omitted:
        warn.once(file, f"it puts these cases in no split: {listed(omitted, 3)}")
    splits = {
        split: [case for case in cases if split_by_case.get(case) == split]
        for split in ("train", "valid", "test")
        if split in split_by_case.values()
    }
    return splits if "train" in splits and len(splits) > 1 else None


def _read(file: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if twice := [key for key in counts if counts[key] > 1 and key.lower().rpartition("_")[2] in SPLIT_WORDS]:
            raise DataError(f"{file} has the key {twice[0]} twice. Join the two lists.")
        return dict(pairs)

    with reading(file, "a readable manifest"):
        text = decode_text(file.read_bytes())
        try:
            return json.loads(text, object_pairs_hook=without_repeats)
        except json.JSONDecodeError as error:
            # Other programs write files of such names too, which were never meant to list splits.
            if "split" not in file.name.lower() and not re.search(r"train\W+\[", text, re.IGNORECASE):
                return None
            raise DataError(f"{file} is not valid JSON ({error}), so its splits are not known. Correct it.") from None


def _split_lists(manifest: Any) -> Lists:
    if not isinstance(manifest, Mapping):
        return []
    lists = {
        re.sub(r"_(ids|cases|names|files|set)$", "", key.lower()): names
        for key, names in manifest.items()
        if isinstance(names, list)
    }
    if "scarce_train" in lists and "full_test" in lists:  # the task with few cases has no test of its own
        lists.setdefault("scarce_test", lists["full_test"])
    for task in _TASKS:
        of_task = [(split, lists[task + word]) for word, split in SPLIT_WORDS.items() if task + word in lists]
        if "train" in dict(of_task):
            return of_task
    held_out = [(split, lists[word]) for word, split in SPLIT_WORDS.items() if word in lists]
    return _split_lists(manifest.get("splits")) or held_out
