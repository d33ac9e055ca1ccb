"""What boundary conditions mean: the values on a patch where its file stores none, and the role of the patch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.types import RegionRole
from eddyform.sources.constant_names import ENTRY, KIND
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable
from eddyform.sources.formats.openfoam.field_file import FieldFile, Values
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.vtk_reader import unit_vectors
from eddyform.sources.formats.snapshots.series import role_by_name

_MIRRORING = ("slip", "symmetry", "symmetryPlane", "cyclicSlip")
# OpenFOAM computes these from the cells, and ignores a value in their entry.
_COMPUTED = ("noSlip", "zeroGradient", "wedge", "cyclic", *_MIRRORING)
_IN_PLACE_OF_VALUE = {
    "inletOutlet": "inletValue",
    "outletInlet": "outletValue",
    "freestream": "freestreamValue",
    "freestreamVelocity": "freestreamValue",
    "freestreamPressure": "freestreamValue",
    "totalPressure": "p0",
    "totalTemperature": "T0",
}
_HELD_PRESSURES = {
    "fixedValue": "value",
    "uniformFixedValue": "uniformValue",
    "fixedMean": "meanValue",
    "fixedMeanOutletInlet": "meanValue",
    "freestream": "freestreamValue",
    "freestreamPressure": "freestreamValue",
    "outletInlet": "outletValue",
    "totalPressure": "p0",
    "uniformTotalPressure": "p0",
    "entrainmentPressure": "p0",
    "waveTransmissive": "fieldInf",
}
# In most conditions these entries are the solver's state.
_STATE = ("gradient", "refValue", "refGradient", "valueFraction", "jump")
# The entries that a user may give face by face. Other lists are the solver's state.
_PROFILES = (*dict.fromkeys(_IN_PLACE_OF_VALUE.values()), "q", "h", "Ta", "referenceField")
_PROFILES_BY_KIND = {
    "fixedValue": ("value",),
    "fixedGradient": ("gradient",),
    "mixed": ("refValue", "refGradient", "valueFraction"),
    "surfaceNormalFixedValue": ("refValue",),
}
_WITHOUT_LEVEL = re.compile(r"zeroGradient|fixedGradient|fixedFlux\w*Pressure|slip|calculated")
_FUNCTION = re.compile(
    r"\b(?:table(?:File)?|csvFile|sine|cosine|square|polynomial|\w+Ramp|coded|expression|unreadable)\b"
)
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_MOST_NUMBERED = 12
_SYMMETRIC_AS_FULL = [0, 3, 5, 3, 1, 4, 5, 4, 2]
_FULL_AS_SYMMETRIC = [0, 4, 8, 1, 5, 2]


@dataclass(frozen=True)
class Condition:
    """The type of a field's condition on a patch, and the entry, if any, from which its values follow."""

    kind: str
    keyword: str | None = None
    given: Values | None = None


@dataclass(frozen=True, kw_only=True)
class Side:
    """The F faces of a patch in one frame.

    Attributes:
        cells: [F] the cell behind each face.
        normals: [F, 3] of length 1, pointing outwards.
        distances: [F, 1] from the cell's centre, along the normal.
    """

    cells: np.ndarray
    normals: np.ndarray
    distances: np.ndarray


def condition_of(field: FieldFile, patch: Patch) -> Condition:
    """Return the condition of a field on a patch. Raise Unexpandable if it cannot be read."""
    entry = field.condition(patch)
    if entry.get("type") is None:
        raise Unexpandable("its entry has no type")
    if (kind := entry.word("type")) in _COMPUTED:
        return Condition(kind)
    # A solver writes a list. Any other value is a placeholder where the entry says how to compute the true one.
    if entry.words("value")[:1] != ["nonuniform"] and (computed := _from_settings(field, entry, kind)):
        return computed
    for keyword in ("value", _IN_PLACE_OF_VALUE.get(kind, "value")):
        if isinstance(value := entry.get(keyword), list):
            return Condition(kind, keyword, field.values_of(value))
    return Condition(kind)


def held_pressure(field: FieldFile, patch: Patch) -> float | None:
    """Return the one value at which the condition of a pressure holds it on a patch, if it does."""
    try:
        entry = field.condition(patch)
        setting = entry.get(_HELD_PRESSURES.get(entry.word("type"), ""))
        value = field.values_of(setting) if isinstance(setting, list) else None
    except Unexpandable:
        return None
    return float(value[0]) if isinstance(value, np.ndarray) else None


def leaves_level_open(field: FieldFile, patch: Patch) -> bool:
    """Tell whether the condition of a pressure would hold for that pressure plus any constant."""
    with suppress(Unexpandable):
        return patch.is_constraint or bool(_WITHOUT_LEVEL.fullmatch(field.condition(patch).word("type")))
    return False


def profiles_on(shares: Sequence[tuple[FieldFile, Patch]]) -> dict[str, np.ndarray]:
    """Return the values [F, k] of each entry that is given face by face, on the ``shares`` of a patch in all pieces."""
    profiles = {}
    with suppress(Unexpandable, DataError):  # reading the patch will report it
        entries = [field.condition(patch) for field, patch in shares]
        for keyword in _PROFILES_BY_KIND.get(entries[0].word("type"), _PROFILES):
            if not any("nonuniform" in entry.words(keyword) for entry in entries):
                continue
            rows = []
            for (field, patch), entry in zip(shares, entries, strict=True):
                is_scalar = keyword == "valueFraction" or entry.word("type") == "surfaceNormalFixedValue"
                like = replace(field, kind="scalar") if is_scalar else field
                if isinstance(setting := entry.get(keyword), list):
                    values = like.values_of(setting, is_gradient=keyword.lower().endswith("gradient"))
                    rows.append(like.rows(values, patch.num_faces, f"faces of {patch.name}"))
            if len(rows) == len(shares):
                profiles[keyword] = np.concatenate(rows)
    return profiles


def stated_on(field: FieldFile, patch: Patch, name: str) -> dict[str, float]:
    """Return the kind of a condition and its numbers, under its ``name``. Equal conditions state the same."""
    try:
        entry = field.condition(patch)
        kind = entry.word("type")
        is_plain = kind in ("fixedValue", "uniformFixedValue", "fixedGradient")
        condition = condition_of(field, patch) if is_plain else Condition(kind)
    except (Unexpandable, DataError):
        return {f"{name}{KIND}unreadable": 1.0}
    if kind == "calculated":  # The solver ignores its entries, and drops them when it writes.
        return {f"{name}{KIND}{kind}": 1.0}
    is_fixed = kind == "noSlip" or bool(re.search(r"[fF]ixedValue$|WallVelocity$", kind))
    stated = {f"'{name} is fixed'": float(is_fixed)}
    given = np.zeros(3) if kind == "noSlip" else condition.given
    if isinstance(given, np.ndarray) and (condition.keyword != "value" or kind == "fixedValue"):
        subject, values = f"the gradient of {name}" if kind == "fixedGradient" else name, given.ravel().tolist()
        stated |= {f"{subject} [{number}]" if values[1:] else subject: value for number, value in enumerate(values)}
        return stated | {f"{name}{KIND}uniform {'gradient' if kind == 'fixedGradient' else 'value'}": 1.0}
    texts = dict(_entry_texts(entry, () if kind in ("mixed", "surfaceNormalFixedValue") else _STATE))
    for keyword, text in texts.items():
        numbers = list(map(float, _NUMBER.findall(text)))
        figures = {f" [{place}]": number for place, number in enumerate(numbers[:_MOST_NUMBERED])}
        figures |= {" in total": sum(numbers[_MOST_NUMBERED:])} if numbers[_MOST_NUMBERED:] else {}
        stated |= {f"{name}{ENTRY}{keyword}{end if numbers[1:] else ''}": number for end, number in figures.items()}
    form = ["slip" if kind in _MIRRORING else kind, *sorted(set(_FUNCTION.findall(" ".join(texts.values()))))]
    return stated | {f"{name}{KIND}{' '.join(form)}": 1.0}


def _entry_texts(entry: Dictionary, skipped: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the text of each setting that is no profile, without the length that a solver puts before a table."""
    for keyword, setting in entry.entries.items():
        if isinstance(setting, Dictionary):
            yield from ((f"{keyword}.{path}", text) for path, text in _entry_texts(setting, ()))
        elif keyword not in ("value", *skipped) and "nonuniform" not in entry.words(keyword):
            text = " ".join(entry.words(keyword)) if isinstance(setting, list) else "unreadable"
            yield keyword, re.sub(r"(table|polynomial) \d+", r"\1", text)


def _from_settings(field: FieldFile, entry: Dictionary, kind: str) -> Condition | None:
    if kind == "fixedGradient" and isinstance(gradient := entry.get("gradient"), list):
        return Condition(kind, "gradient", field.values_of(gradient, is_gradient=True))
    if kind == "uniformFixedValue" and re.match(r"constant$|uniform$|[-+.\d(]", entry.word("uniformValue")):
        return Condition(kind, "uniformValue", field.values_of([*entry.words("uniformValue")]))
    if kind == "surfaceNormalFixedValue" and "ramp" not in entry.entries:
        speed = entry.words("refValue")
        if speed[:1] == ["uniform"] and len(speed) > 1:
            return Condition(kind, "refValue", field.values_of(["(", *[speed[1]] * 3, ")", *speed[2:]]))
    return None


def face_values(
    condition: Condition, given: np.ndarray | None, interior: np.ndarray, patch: Patch, sides: Mapping[str, Side]
) -> np.ndarray | None:
    """Return the values [F, k] on a patch from those ``given`` and the ``interior``, or None if it takes a solver."""
    side = sides[patch.name]
    inner = interior[side.cells]
    if given is not None:
        if condition.keyword == "gradient":
            return np.asarray(inner + given * side.distances)
        return given * side.normals if condition.keyword == "refValue" else given
    if condition.kind == "noSlip":
        return np.zeros_like(inner)
    if condition.kind == "zeroGradient":
        return inner
    if condition.kind in _MIRRORING:
        return np.asarray(inner + _transformed(inner, _mirrors(side.normals))) / 2
    if condition.kind == "wedge":
        # The cells' centres lie in the nearest coordinate plane. Two mirrors make the rotation from there to the face.
        middle = np.where(np.abs(side.normals) > 0.5, np.sign(side.normals), 0)
        return _transformed(inner, _mirrors(unit_vectors(middle + side.normals)) @ _mirrors(middle))
    opposite = sides.get(patch.settings.word("neighbourPatch"))
    if condition.kind == "cyclic" and opposite and len(opposite.cells) == len(side.cells):
        is_rotational = patch.settings.word("transform") == "rotational"
        is_turned = is_rotational or np.abs(side.normals + opposite.normals).max() > 1e-3
        if inner.shape[1] == 1 or not is_turned:
            weights = opposite.distances / (side.distances + opposite.distances)
            return np.asarray(weights * inner + (1 - weights) * interior[opposite.cells])
    return None


def _mirrors(normals: np.ndarray) -> np.ndarray:
    return np.eye(3) - 2 * normals[:, :, None] * normals[:, None, :]


def _transformed(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Mirror or turn each of the scalars, vectors or tensors [F, k] by its matrix in ``matrices`` [F, 3, 3]."""
    width = values.shape[1]
    if width == 1:
        return values
    if width == 3:
        return np.asarray(np.einsum("fij,fj->fi", matrices, values))
    tensors = (values[:, _SYMMETRIC_AS_FULL] if width == 6 else values).reshape(-1, 3, 3)
    turned = np.asarray(matrices @ tensors @ matrices.transpose(0, 2, 1)).reshape(-1, 9)
    return turned[:, _FULL_AS_SYMMETRIC] if width == 6 else turned


def role_by_type(patch: Patch) -> RegionRole | None:
    if patch.kind.lower().endswith("wall"):
        return "wall"
    if patch.kind in ("symmetry", "symmetryPlane"):
        return "symmetry"
    return "boundary" if patch.is_constraint else None


def role_by_conditions(patch: Patch, flow: Mapping[str, FieldFile]) -> RegionRole:
    """Return the role of a patch. Its name decides between roles with one condition, as a moving lid and an inlet."""
    conditions = {}
    for name, field in flow.items():
        with suppress(Unexpandable):
            conditions[name] = condition_of(field, patch)
    velocity = conditions.get("U", Condition(""))
    pressure = conditions.get("p_rgh") or conditions.get("p", Condition(""))
    if velocity.kind == "noSlip" or velocity.kind.endswith("WallVelocity"):
        return "wall"
    if re.search(r"[iI]nletVelocity$|^turbulentInlet$", velocity.kind):
        return "inlet"
    if velocity.kind.endswith("OutletVelocity") and "Inlet" not in velocity.kind:
        return "outlet"
    if (named := role_by_name(patch.name)) != "boundary":
        return named
    if velocity.kind == "fixedValue" and isinstance(velocity.given, np.ndarray) and not velocity.given.any():
        return "wall"
    if re.search(r"[fF]ixedValue$|^mapped$", velocity.kind):
        return "inlet"
    is_pressure_set = re.search(r"[fF]ixedValue$|^(fixedMean|waveTransmissive|prghPressure)$", pressure.kind)
    return "outlet" if is_pressure_set or velocity.kind in ("inletOutlet", "advective") else "boundary"
