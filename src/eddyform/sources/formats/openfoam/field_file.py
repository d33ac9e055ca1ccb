"""What the file of one field says: its kind, its unit, and the values inside and on each patch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable
from eddyform.sources.formats.openfoam.dimensions import factor_to_si, unit_of, without_unit
from eddyform.sources.formats.openfoam.expansion import Expansion
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.tokens import WIDTHS, Token, ValueList, cut_short, on_disk, read_bytes, tokens_of

_HEAD_BYTES = 4096
_CLASS = re.compile(r"vol(Scalar|Vector|SphericalTensor|SymmTensor|Tensor)Field(::Internal)?")
_START_OF_VALUES = re.compile(rb"^[ \t]*(?:internalField|value)\s+nonuniform\s+List<\w+>\s*\d+\s*\(", re.MULTILINE)
_VTK_ORDER = [0, 3, 5, 1, 4, 2]  # xx yy zz xy yz xz, of OpenFOAM's xx xy xz yy yz zz
LATER_START = "To start at the solver's first result, write layout: {first_frame: 1}."

Values = np.ndarray | ValueList
"""A uniform value [k], or a list that is yet to be read."""


@dataclass(frozen=True, kw_only=True)
class FieldFile:
    """A field on the cells.

    Attributes:
        kind: One of ``WIDTHS``.
        has_boundary: False for a field of the class ``Internal``.
    """

    path: Path
    contents: Expansion
    kind: str
    has_boundary: bool

    def interior(self) -> Values:
        keyword = "internalField" if self.has_boundary else "value"
        try:
            if not isinstance(entry := self.contents.dictionary.get(keyword), list):
                raise DataError(f"{self.path} has no {keyword}. Correct the file, or write it again.")
            return self.values_of(entry)
        except Unexpandable as cause:
            remedy = f"{LATER_START} Or replace the file with what foamDictionary -expand prints."
            raise DataError(f"{self.path}: its {keyword} cannot be expanded: {cause}. {remedy}") from None

    def condition(self, patch: Patch) -> Dictionary:
        """Return the entry for a patch's name, or else for one of its groups, or else a pattern. Raise Unexpandable."""
        if not isinstance(boundary := self.contents.dictionary.get("boundaryField"), Dictionary):
            raise Unexpandable("there is no boundaryField")
        keyword: str | None = patch.name
        if keyword not in boundary.entries:
            keyword = next((key for key in reversed(boundary.entries) if key in patch.groups), None)
        if keyword is None and patch.is_constraint:
            return Dictionary(entries={"type": [patch.kind]})
        if keyword is None and boundary.doubt:
            raise boundary.doubt
        if not isinstance(entry := boundary.get(keyword or boundary.keyword_for(patch.name) or ""), Dictionary):
            raise Unexpandable("boundaryField has no entry for it")
        return entry

    def values_of(self, entry: list[Token], *, is_gradient: bool = False) -> Values:
        """Return the values that an entry such as ``uniform 1 [bar]`` stands for. Raise Unexpandable."""
        entry, stated = without_unit(entry)
        try:
            factor = 1.0 if stated is None else factor_to_si(stated, self.unit(), per_length=is_gradient)
        except ValueError as cause:
            raise Unexpandable(str(cause)) from None
        if entry[:1] == ["nonuniform"]:
            if len(entry) == 2 and isinstance(entry[1], ValueList):
                return replace(entry[1], factor=factor)
            if "{" not in entry:
                return replace(self._list_of([token for token in entry[1:] if isinstance(token, str)]), factor=factor)
            entry = entry[entry.index("{") + 1 : -1]  # 100{0.5} is a hundred times the same
        words = [token if isinstance(token, str) else "a list" for token in entry]
        numbers = [word for word in words if word not in ("uniform", "constant", "(", ")")]
        try:
            return factor * np.array(numbers, dtype=np.float64).reshape(WIDTHS[self.kind])
        except ValueError:
            raise Unexpandable(f"'{' '.join(words)[:60]}' is no {self.kind}") from None

    def rows(self, values: Values, count: int, place: str) -> np.ndarray:
        """Return the doubles [count, k] on the cells or faces that ``place`` names. Tensors come in VTK's order."""
        if isinstance(values, ValueList):
            try:
                rows = values.numbers(WIDTHS[self.kind])
            except ValueError as cause:
                remedy = "Check that OpenFOAM reads it, or write it again."
                raise DataError(f"{self.path} is unreadable ({cause}). {remedy}") from None
            if len(rows) != count:
                problem = f"has {len(rows)} values for the {count} {place}, so it belongs to another mesh"
                raise DataError(f"{self.path} {problem}. Map it with mapFields, or solve the case again.")
        else:
            rows = np.tile(values, (count, 1))
        return rows[:, _VTK_ORDER] if self.kind == "symmTensor" else rows

    def unit(self) -> str | None:
        """Return the unit that the ``dimensions`` state. Raise ValueError or Unexpandable."""
        stated = self.contents.dictionary.get("dimensions")
        return unit_of(" ".join(map(str, stated))) if isinstance(stated, list) else None

    def _list_of(self, words: list[str]) -> ValueList:
        """Return the words as a list with its kind and length in front, which a list written by hand may lack."""
        values = words[words.index("(") :] if "(" in words else ["(", ")"]
        count = sum(word not in ("(", ")") for word in values) // WIDTHS[self.kind]
        return ValueList(f"List<{self.kind}> {count} {' '.join(values)}".encode())


def included_files(path: Path, case: Path) -> list[Path]:
    """Return the files that a field includes. A solver's file, with its values under a plain header, has none."""
    head = read_bytes(path, _HEAD_BYTES)
    if _START_OF_VALUES.search(head) and not re.search(rb"[#$]", head):
        return []
    field = read_field(path, case)
    return field.contents.included if field else []


def read_field(path: Path, case: Path) -> FieldFile | None:
    """Read a field on the cells, or return None for another file."""
    if not (head := read_bytes(path, _HEAD_BYTES)):
        raise DataError(f"{on_disk(path)} is empty. Write or copy it again.")
    if re.search(rb"\bclass\s+(?!vol)[\w:<>]+\s*;", head):
        return None
    raw = read_bytes(path)
    try:
        contents = Expansion(path, case, tokens_of(raw, path))
    except DataError:
        if b"FoamFile" in raw or raw.lstrip().startswith(b"/*"):
            raise
        remedy = "Write it again. If it is no field, move it away or set layout.fields."
        raise DataError(f"{on_disk(path)} has no FoamFile header. {remedy}") from None
    entries = contents.dictionary.entries
    if not isinstance(header := entries.get("FoamFile"), Dictionary):
        if not entries:
            raise cut_short(path, "it ends before its header")
        if {"internalField", "boundaryField"} <= set(entries):
            raise DataError(f"{on_disk(path)} has no FoamFile header. Add one. If it is no field, set layout.fields.")
        return None  # entries for the fields to include
    if not (named := _CLASS.fullmatch(header.word("class"))):
        return None
    kind = named[1][0].lower() + named[1][1:]
    return FieldFile(path=on_disk(path), contents=contents, kind=kind, has_boundary=not named[2])
