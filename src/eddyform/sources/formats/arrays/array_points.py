"""The points of a case of arrays: where they are, whether they move, and the cells between them."""

import re

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.sources.coordinates import grid_points, is_longitude, unwrap_longitudes
from eddyform.sources.formats.arrays.array_files import ArrayFiles
from eddyform.sources.formats.arrays.array_layout import named_axes
from eddyform.sources.formats.arrays.views import Contents, View, probed_steps
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import LruCache
from eddyform.sources.unit_agreement import in_common_unit

_FRAMES_PROBED = 32


class ArrayPoints:
    """All stored points, in the stored order and in the units of the case ``first``."""

    def __init__(self, files: ArrayFiles, first: str, layout: Layout) -> None:
        self._files, self._first, self._warn = files, first, files.warn
        self._starts: LruCache[np.ndarray] = LruCache(2)
        contents = files.contents(first)
        self.dimensions = sum(view.width for view in contents.positions) or len(contents.space)
        self._units = [view.array.unit for view in contents.positions]
        stated = list(dict.fromkeys(unit for unit in self._units if unit))
        self.length_unit = stated[0] if len(stated) == 1 else None
        if len(stated) > 1:
            if contents.cells:
                problem = f"the coordinates are in {listed(stated)}, so its cells have no true size"
                raise DataError(f"{contents.where}: {problem}. Write all in one unit.")
            files.warn.once(contents.where, f"the coordinates are in {listed(stated)}, which distances will mix")

        longitudes = filter(_is_longitude, contents.positions)
        self._middles = {view.key: _middle(_coordinates(view, 0, files.steps(first)[0])) for view in longitudes}
        self._is_stored = MESH_DISPLACEMENT in contents.fields
        is_asked = MESH_DISPLACEMENT in keys_of(layout.fields) and bool(contents.positions)
        probed = probed_steps(files.steps(first), _FRAMES_PROBED)[1:] if _have_frames(contents.positions) else []
        moves = any(self._moves(first, step) is not None for step in probed)
        self.has_motion = not self._is_stored and (is_asked or moves)  # the mesh gains the field mesh_displacement
        if moves and contents.times is None and not (is_asked or named_axes(layout)):
            _check_is_a_moving_mesh(contents)

    def at_start(self, case: str) -> np.ndarray:
        """Return the positions [N, D] at the first frame."""
        return self._starts.get(case, lambda: self._read(case, self._files.steps(case)[0]))

    def displacement(self, case: str, step: int) -> np.ndarray | None:
        """Return the displacement [N, D] at the stored frame ``step``, or None if the mesh has no such field."""
        contents = self._files.contents(case)
        if contents.cells and "time" in contents.cells.sizes:
            self._check_cells(case, contents.cells, step)
        moves = self._moves(case, step) if _have_frames(contents.positions) else None
        if self.has_motion:
            return np.zeros_like(self.at_start(case)) if moves is None else moves
        if moves is not None and not self._is_stored:
            problem = f"has other positions in frame {step}, but the mesh of {self._first} seems to be at rest"
            remedy = f"To read the motion, list the fields in layout.fields, with {MESH_DISPLACEMENT} among them."
            raise DataError(f"{contents.where} {problem}. {remedy}")
        return None

    def cells(self, case: str, view: View) -> np.ndarray:
        """Return the corners [M, corners] of the cells, counted from 0."""
        cells = view.read(self._files.addresses[case].number, self._files.steps(case)[0])
        if not (cells == np.round(cells)).all():
            raise DataError(f"{view.label} must hold the index of a point at every corner. Correct layout.cells.")
        cells = cells.astype(np.int64)
        points = len(self.at_start(case))
        counts_from_1 = cells.size and cells.min() >= 1 and (view.array.is_matrix or cells.max() == points)
        return cells - 1 if counts_from_1 else cells

    def ascending_order(self, case: str) -> np.ndarray | None:
        """Return the order [N] in which each axis of a grid ascends, or None if that is the stored order or no grid."""
        contents, number = self._files.contents(case), self._files.addresses[case].number
        along = {axis: view for view in contents.positions for axis in view.space if len(view.space) == 1}
        if not self._files.plan.convention.sorts_axes or not len(along) == len(contents.space) == len(
            contents.positions
        ):
            return None
        orders = [np.argsort(_coordinates(along[axis], number, 0)[:, 0], kind="stable") for axis in contents.space]
        if all((np.diff(order) == 1).all() for order in orders):
            return None
        return np.ravel_multi_index(np.ix_(*orders), tuple(contents.space.values())).ravel()

    def _read(self, case: str, step: int) -> np.ndarray:
        contents, number = self._files.contents(case), self._files.addresses[case].number
        if not contents.positions:
            # i / n puts the points of a coarse grid among those of one that is twice as fine.
            return grid_points([np.arange(size) / size for size in contents.space.values()]).astype(np.float32)
        columns = []
        for view, unit in zip(contents.positions, self._units, strict=True):
            values = _coordinates(view, number, step).reshape(*(view.sizes.get(axis, 1) for axis in contents.space), -1)
            if view.key in self._middles:  # one case may lie on both sides of the jump, and the next on one
                values = values + 360 * round((self._middles[view.key] - _middle(values)) / 360)
            agreed = in_common_unit(values, view.array.unit, unit, what=view.key, where=contents.where, warn=self._warn)
            columns.append(contents.per_point(agreed))
        positions = np.concatenate(columns, axis=1)
        if positions.shape[1] != self.dimensions:
            problem = f"gives {positions.shape[1]} coordinates, but {self._first} has {self.dimensions}"
            raise DataError(f"{contents.positions[0].label} {problem}. Correct the file, or move it away.")
        return positions

    def _moves(self, case: str, step: int) -> np.ndarray | None:
        start = self.at_start(case)
        moves = self._read(case, step) - start
        return None if np.abs(moves).max() <= 1e-7 * np.ptp(start, axis=0).max() else moves

    def _check_cells(self, case: str, view: View, step: int) -> None:
        number, start = self._files.addresses[case].number, self._files.steps(case)[0]
        if not np.array_equal(view.read(number, step), view.read(number, start)):
            cause = "A mesh may move, but must keep its points and cells. Resample the frames onto one mesh."
            raise DataError(f"{view.label} has other cells in frame {step} than in frame {start}. {cause}")


def _check_is_a_moving_mesh(contents: Contents) -> None:
    """Refuse positions that differ along their first axis, unless their key is that of MeshGraphNets."""
    if (key := contents.positions[0].key).rpartition("/")[2] != "mesh_pos":
        problem = f"the first axis of '{key}' may count cases, or the frames of a mesh that moves"
        frames = f"For frames, write layout: {{positions: {{key: {key}, axes: time point component}}}}"
        raise DataError(f"{contents.where}: {problem}. {frames}. For cases, give positions and fields the axis case.")


def _coordinates(view: View, number: int, step: int) -> np.ndarray:
    values = view.read(number, step)
    if values.dtype.kind != "f":  # single precision does not hold a northing in centimetres
        values = values.astype(np.float64 if np.abs(values.astype(np.float64)).max() > 2**24 else np.float32)
    return unwrap_longitudes(values) if _is_longitude(view) else values


def _is_longitude(view: View) -> bool:
    is_stated = re.fullmatch(r"degrees?_?e(ast)?", view.array.text("units").lower())
    is_named = is_longitude(view.key) or is_longitude(view.array.text("standard_name"))
    return bool(is_stated) or (is_named and (view.array.unit or "deg").lower().startswith("deg"))


def _middle(values: np.ndarray) -> float:
    return float(np.nan_to_num(values.min() + values.max(), posinf=0, neginf=0)) / 2


def _have_frames(positions: list[View]) -> bool:
    return any("time" in view.sizes for view in positions)
