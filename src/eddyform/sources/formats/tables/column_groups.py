"""Joining the columns of a table to vectors and tensors."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from eddyform.fields.types import SYMMETRIC_ORDER
from eddyform.fields.units import converted
from eddyform.sources.formats.snapshots.series import NamedArrays
from eddyform.sources.formats.tables.column_names import is_flag
from eddyform.sources.formats.tables.table_headers import Column

_PLAIN_COMPONENT = re.compile(r"(.+)[:_ ]([xyz]|\d)", re.IGNORECASE)
# Without a mark between name and component, only these are vectors: Ex and Ey may be moduli, and T1 and T2 probes.
_VECTOR = r"(?i:u|v|f|n|rf|cf|vel|velocity|disp|displacement|force|momentum|normal)"
# Each is a pattern, and the letters or digits that stand for x, y and z in it.
_SPELLINGS = [
    (re.compile(pattern), letters)
    for pattern, letters in (
        (r"(?P<stem>.+?)[-_:. ]{1,2}(?P<part>(?i:[xyz]{1,2}))", "xyz"),
        (r"(?P<stem>.+?) ?[\[(](?P<part>(?i:[xyz]{1,2}))[\])]", "xyz"),
        (r"(?P<stem>.+?) ?\[(?P<part>(?i:[ijk]{1,2}))\]", "ijk"),
        (r"(?P<stem>.+?) ?[\[(](?P<part>[012])[\])]", "012"),
        (r"(?P<stem>.*[-_ ])?(?P<part>(?i:[xyz]))[-_ ](?P<rest>(?!(?i:plus|star|min|max)$).+)", "xyz"),
        (r"(?P<stem>(?i:.*velocity))[-_:. ](?P<part>(?i:[uvw]))", "uvw"),
        (r"(?P<part>(?i:[uvw]))[-_ ](?P<stem>(?i:velocity))", "uvw"),
        (rf"(?P<stem>{_VECTOR})(?P<part>(?i:[xyz]))", "xyz"),
        (r"(?P<stem>.*[a-z]{2})(?P<part>[XYZ])", "xyz"),
        (r"(?P<stem>(?i:s|sigma|tau|stress))(?P<part>(?i:[xyz]{2}))", "xyz"),
        # Abaqus. Its strains are left as they are, since their shear is twice that of the tensor.
        (r"(?P<stem>U|UT|V|A|RF|CF|HFL)[-.](?P=stem)(?P<part>[123])", "123"),
        (r"(?P<stem>(?i:u|rf|velocity|displacement))_?(?P<part>[123])", "123"),
        (r"(?:S[-.])?(?P<stem>S)(?P<part>[123]{2})", "123"),
    )
]


def join_columns(
    columns: Mapping[str, np.ndarray], described: Mapping[str, Column], named: set[str], axes: Sequence[int]
) -> NamedArrays:
    """Join the ``columns`` [N] to arrays. Those that a layout has ``named`` stay single. The points span ``axes``."""
    groups = _plain_groups([name for name in columns if name not in named], columns, axes)
    groups |= _solver_groups(columns, groups, named, axes)
    stems = {name: stem for stem, names in groups.items() for name in names}
    arrays = NamedArrays()
    for column in columns:
        if (stem := stems.get(column)) and stem not in arrays.values:
            _add(arrays, stem, [described[name] for name in groups[stem]], columns)
        if column not in stems or column in named:
            _add(arrays, column, [described[column]], columns)
    for stem, names in groups.items():
        if len(names) == len(SYMMETRIC_ORDER) and not _PLAIN_COMPONENT.fullmatch(names[0]):
            arrays.types[stem] = "symmetric_tensor"
    return arrays


def _plain_groups(names: list[str], columns: Mapping[str, np.ndarray], axes: Sequence[int]) -> dict[str, list[str]]:
    """Group ``U:0`` and ``U:1``, or ``U_x`` and ``U_y``, as ``U``."""
    components: dict[str, dict[str, str]] = {}
    for name in names:
        if (match := _PLAIN_COMPONENT.fullmatch(name)) and match[1] not in columns:
            components.setdefault(match[1], {})[match[2].lower()] = name
    # In another plane, two components would be taken for those along its axes.
    letters = ("xyz",) if len(axes) == 2 and tuple(axes) != (0, 1) else ("xy", "xyz")
    groups = {}
    for stem, parts in components.items():
        suffixes = "".join(sorted(parts))
        if len(parts) > 1 and (suffixes in letters or "0123456789".startswith(suffixes)):
            groups[stem] = [parts[part] for part in suffixes]
    return groups


def _solver_groups(
    columns: Mapping[str, np.ndarray], plain: Mapping[str, list[str]], named: set[str], axes: Sequence[int]
) -> dict[str, list[str]]:
    """Group the solvers' own spellings, but only where all components are there."""
    groups: dict[str, list[str]] = {}
    taken = {name for names in plain.values() for name in names}
    complete = [("x", "y", "z"), SYMMETRIC_ORDER, tuple("xyz"[axis] for axis in axes)]
    for pattern, letters in _SPELLINGS:
        for stem, parts in _components([name for name in columns if name not in taken], pattern, letters).items():
            if set(parts) == {*SYMMETRIC_ORDER[:5], "zx"}:
                parts["xz"] = parts.pop("zx")
            names = next(([parts[part] for part in order] for order in complete if set(order) == set(parts)), [])
            if stem in columns and not any(map(_PLAIN_COMPONENT.fullmatch, names)):
                stem += "_tensor" if len(names) > 3 else "_vector"  # the name itself is that of its magnitude
            other_names = [name for name in (*columns, *plain, *groups) if name not in names]
            is_free = not {stem, *(f"{stem}_{part}" for part in "xyz012345")} & set(other_names)
            if len(names) > 1 and is_free and (stem in named or not named & set(names)):
                groups[stem] = names
                taken.update(names)
    return groups


def _components(names: list[str], pattern: re.Pattern[str], letters: str) -> dict[str, dict[str, str]]:
    """Map each quantity to the column of each of its components, such as ``x`` or ``xy``."""
    components: dict[str, dict[str, str]] = {}
    for name in names:
        if match := pattern.fullmatch(name):
            stem = (match["stem"] or "") + match.groupdict().get("rest", "")
            components.setdefault(stem, {})[match["part"].lower().translate(str.maketrans(letters, "xyz"))] = name
    return components


def _add(arrays: NamedArrays, name: str, parts: list[Column], columns: Mapping[str, np.ndarray]) -> None:
    unit = next((part.unit for part in parts if part.unit), None)
    try:
        values = np.stack([converted(columns[part.name], part.unit, unit) for part in parts], axis=1)
    except ValueError:  # quantities of different kinds are no vector
        for part in parts:
            _add(arrays, part.name, [part], columns)
        return
    arrays.values[name] = values.astype(np.int64) if len(parts) == 1 and is_flag(name, values) else values
    if unit:
        arrays.units[name] = unit
    earlier = tuple(part.earlier_name for part in parts)
    if earlier != (name,) and name not in _plain_groups(list(earlier), {}, ()):
        arrays.stored_as[name] = earlier
