"""Files with a group for each case. A layout names the arrays in them with a star, as in ``*/data``."""

from fnmatch import fnmatchcase
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.sources.cases import natural_key
from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.layout import Layout, entry_of, keys_of


def group_pattern(file: Path, archive: Archive, layout: Layout) -> str | None:
    """Return the pattern of the groups that are cases: the layout's, or ``*`` for a file of PDEBench."""
    keys = keys_of(layout.fields) | keys_of(layout.parameters) | {layout.times or "", layout.cells or ""}
    keys |= set(entry_of(layout.positions).keys_or("pos") if layout.positions else ())
    # A star in the name of the array itself is a part of that name, as in u*.
    patterns = {key[: key.index("/", key.index("*"))] for key in keys if "*" in key.rpartition("/")[0]}
    if len(patterns) > 1:
        raise DataError(f"{file}: the layout takes the groups {listed(sorted(patterns))} for the cases. Choose one.")
    if patterns or keys & set(archive):
        return next(iter(patterns), None)
    groups = {key.partition("/")[0] for key in archive if "/" in key}
    is_pdebench = groups and all(f"{group}/data" in archive and f"{group}/grid/x" in archive for group in groups)
    return "*" if is_pdebench else None


def split_into_groups(file: Path, archive: Archive, pattern: str) -> dict[str, Archive]:
    """Return the arrays of each matching group, with the pattern in place of its name, and the arrays outside all."""
    depth = pattern.count("/") + 1
    common: Archive = {}
    groups: dict[str, Archive] = {}
    for key, variable in archive.items():
        *path, inner = key.split("/", depth)
        if len(path) == depth and fnmatchcase(group := "/".join(path), pattern):
            groups.setdefault(group, {})[f"{pattern}/{inner}"] = variable
        else:
            common[key] = variable
    if not groups:
        raise DataError(f"{file} has no group that matches '{pattern}'. It has {listed(archive)}. Correct the layout.")
    return {group: common | groups[group] for group in sorted(groups, key=natural_key)}
