"""The arrays on the points or the cells of a dataset, and what their names, metadata and values say."""

import re
from typing import Any

import numpy as np

from eddyform.fields.types import PLANE_SYMMETRIC_ORDER, SYMMETRIC_ORDER, FieldType
from eddyform.fields.units import UNITS_KEY
from eddyform.sources.formats.snapshots.series import NamedArrays
from eddyform.sources.memory import WarnOnce

_BOOKKEEPING = re.compile(
    r"vtk[A-Z].*|_?(PYVISTA|pyvista).*|TimeValue|TIME|CYCLE|CasePath|(cell|patch|point|proc)ID"
    r"|(Global|Pedigree)(Node|Element|Point|Cell)Ids?|ElementBlockIds|(QA|Info)_Records|original_node_ids"
)
_UNIT_IN_NAME = re.compile(r"(.+?)\s*\[\s*([^\]]+?)\s*\]")
# How solvers spell the components of a vector as separate arrays: Momentum_x, VelocityX, X Velocity.
_AXIS_LAST = re.compile(r"(.+?)(?:[-_ ]([xyzXYZ])|(?<=[^XYZ\W])([XYZ]))")
_AXIS_FIRST = re.compile(r"([xyzXYZ])[-_ ](.+)")
_TENSOR_COMPONENT = re.compile(r"(.+?)(?:[-_ ]([xyzXYZ]{2})|(?<=[^XYZ\W])([XYZ]{2}))")
_VELOCITIES = (("SV_U", "SV_V", "SV_W"), ("U", "V", "W"), ("u", "v", "w"))
_TENSOR_ORDERS: dict[FieldType, tuple[str, ...]] = {
    "symmetric_tensor": SYMMETRIC_ORDER,
    "tensor": ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
}
_PLANE_TENSOR: tuple[FieldType, tuple[str, ...]] = ("symmetric_tensor", PLANE_SYMMETRIC_ORDER)
_VELOCITY = re.compile(r"U(Mean\w*)?|[vV]elocity")
_WALL_SHEAR = re.compile(r"wall[ _]?shear.*|skin[ _]?friction.*", re.IGNORECASE)
_INDICES = str.maketrans("123", "xyz")


def stated_unit(array: Any) -> str | None:
    return (array.GetInformation().Get(array.UNITS_LABEL()) or None) if array.HasInformation() else None


def set_unit(array: Any, unit: str | None) -> None:
    if array is not None and unit:
        array.GetInformation().Set(array.UNITS_LABEL(), unit)


def name_tensor_components(dataset: Any) -> None:
    """Mark each array of six components as a symmetric tensor in VTK's order."""
    for data in (dataset.GetPointData(), dataset.GetCellData()):
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
            if array.GetNumberOfComponents() == 6:
                for index, component in enumerate(SYMMETRIC_ORDER):
                    array.SetComponentName(index, component)


def arrays_of(data: Any, where: object, warn: WarnOnce) -> NamedArrays:
    """Return the numeric arrays in pyvista's point, cell or field data. Tensors come in VTK's order."""
    arrays, attributes = NamedArrays(), data.VTKObject
    for name in data:
        if _BOOKKEEPING.fullmatch(name):
            continue
        values = np.asarray(data[name])
        if values.dtype.kind not in "biuf" or not values.size:
            if name != UNITS_KEY:  # which repeats the metadata of the arrays for people
                warn.skipped(where, [name], "not numbers")
            continue
        values, array = values.reshape(len(np.atleast_1d(values)), -1), attributes.GetArray(name)
        if attributes.IsA("vtkDataSetAttributes"):
            if array is attributes.GetGlobalIds() or array is attributes.GetPedigreeIds():
                continue
            if tensor := _tensor_layout(array, is_tensor=array is attributes.GetTensors()):
                arrays.types[name], values = tensor[0], values[:, tensor[1]]
        arrays.values[name] = values
        if unit := stated_unit(array):
            arrays.units[name] = unit
    return arrays


def with_vectors_joined(arrays: NamedArrays, kept_apart: set[str]) -> NamedArrays:
    """Take units out of names such as ``p [Pa]``, and join the components of vectors and tensors."""
    result = NamedArrays(types=dict(arrays.types), units=dict(arrays.units))
    for name, values in arrays.values.items():
        if name not in kept_apart and (match := _UNIT_IN_NAME.fullmatch(name)) and match[1] not in arrays.values:
            name, result.units[match[1]] = match[1], match[2]
        result.values[name] = values
    scalars = [name for name, values in result.values.items() if values.shape[1] == 1 and name not in kept_apart]
    tensors = _tensors_among(scalars)
    for whole, components in (_vectors_among(scalars) | tensors).items():
        if whole not in result.values and len({result.units.get(name) for name in components}) == 1:
            result.values[whole] = np.concatenate([result.values.pop(name) for name in components], axis=1)
            if whole in tensors:
                result.types[whole] = "tensor" if len(components) == 9 else "symmetric_tensor"
            # Numbers would hide which component is which, and U is not spelled velocity_x in any file.
            if whole in tensors or any(components[0] == spelling[0] for spelling in _VELOCITIES):
                result.channels[whole] = components
            if components[0] in result.units:
                result.units[whole] = result.units[components[0]]
    return result


def _tensors_among(names: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the components of each tensor in VTK's order. The zz of a plane tensor stays a scalar."""
    groups: dict[str, dict[str, str]] = {}
    for match in filter(None, map(_TENSOR_COMPONENT.fullmatch, names)):
        groups.setdefault(match[1], {})[(match[2] or match[3]).lower()] = match[0]
    tensors = {}
    for tensor, components in groups.items():
        symmetric = {"".join(sorted(indices)): name for indices, name in components.items()}
        if len(components) == 9:
            tensors[tensor] = tuple(components[indices] for indices in _TENSOR_ORDERS["tensor"])
        elif len(symmetric) == len(components) == 6:
            tensors[tensor] = tuple(symmetric[indices] for indices in SYMMETRIC_ORDER)
        elif len(symmetric) == len(components) and symmetric.keys() - {"zz"} == {"xx", "yy", "xy"}:
            tensors[tensor] = (symmetric["xx"], symmetric["yy"], symmetric["xy"])
    return tensors


def _vectors_among(names: list[str]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _AXIS_FIRST.fullmatch(name):
            groups.setdefault(match[2], {})[match[1].lower()] = name
        elif match := _AXIS_LAST.fullmatch(name):
            groups.setdefault(match[1], {})[(match[2] or match[3]).lower()] = name
    for spelling in _VELOCITIES:
        if components := {axis: name for axis, name in zip("xyz", spelling, strict=True) if name in names}:
            groups.setdefault("velocity", components)
    complete = {vector: by_axis for vector, by_axis in groups.items() if "".join(sorted(by_axis)) in ("xy", "xyz")}
    return {vector: tuple(by_axis[axis] for axis in sorted(by_axis)) for vector, by_axis in complete.items()}


def _tensor_layout(array: Any, *, is_tensor: bool) -> tuple[FieldType, list[int]] | None:
    """Return the type of a tensor and the stored place of each component. Names such as S12 or XY tell the order."""
    width = array.GetNumberOfComponents()
    names = [(array.GetComponentName(index) or "").lower()[-2:].translate(_INDICES) for index in range(width)]
    for type, order in (*_TENSOR_ORDERS.items(), _PLANE_TENSOR):
        spelled = ["".join(sorted(name)) for name in names] if type == "symmetric_tensor" else names
        if sorted(spelled) == sorted(order):
            return type, [spelled.index(name) for name in order]
        if is_tensor and width == len(order):
            return type, list(range(width))
    return None


def is_wall(boundary: Any, volume: Any) -> bool:
    """Tell whether the fluid rubs on a boundary, or sticks to it while it moves in the volume."""
    if has_wall_shear(boundary):
        return True
    velocities = _matching(boundary, _VELOCITY)
    is_at_rest = bool(velocities) and not any(velocity.any() for velocity in velocities)
    return is_at_rest and any(velocity.any() for velocity in _matching(volume, _VELOCITY))


def has_wall_shear(surface: Any) -> bool:
    """Tell whether nearly all of a surface has a shear. The rim of an inlet has the shear of the wall beside it."""
    return any(shear.any(axis=1).mean() > 0.9 for shear in _matching(surface, _WALL_SHEAR))


def uniform_value(boundary: Any, name: str) -> float | None:
    """Return the value of a scalar that is the same all over a boundary."""
    arrays = _matching(boundary, re.compile(re.escape(name)))
    return float(arrays[0].flat[0]) if arrays and np.ptp(arrays[0]) == 0 else None


def _matching(dataset: Any, names: re.Pattern[str]) -> list[np.ndarray]:
    """Return the arrays [N, k] of such names. Those on the cells come first, since point data is interpolated."""
    for data in (dataset.cell_data, dataset.point_data):
        if arrays := [np.asarray(data[name]) for name in data if names.fullmatch(name)]:
            return [values.reshape(len(values), -1) for values in arrays]
    return []
