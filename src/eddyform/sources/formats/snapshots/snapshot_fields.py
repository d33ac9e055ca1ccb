"""The fields of the first case of a format with snapshots, against which every other frame is checked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.types import MESH_DISPLACEMENT, Field, channels_of, default_type, type_problem
from eddyform.sources.coordinates import channel_names, check_channels_differ, looks_like_flags
from eddyform.sources.formats.snapshots.case_frames import CaseFrames
from eddyform.sources.formats.snapshots.series import Snapshot
from eddyform.sources.layout import Entry, Layout, entries_of, keys_of
from eddyform.sources.unit_agreement import in_common_unit


class SnapshotFields:
    """The fields in ``frames``, which are the first and a few later frames of the first case. It spans ``axes``."""

    def __init__(self, cases: CaseFrames, frames: Sequence[Snapshot], axes: tuple[int, ...], layout: Layout) -> None:
        self._first, self._warn = next(iter(cases.places)), cases.warn
        self._axes, self._layout = axes, layout
        start, *later = frames
        self._known_to_be_unread: set[str] = set()
        self.entries = self._choose(start, later, targets_optional=cases.is_input)
        self.units: dict[str, str] = {}
        self._widths: dict[str, int] = {}
        self._planar: set[str] = set()
        self.fields = tuple(self._describe(name, frames) for name in self.entries)
        check_channels_differ(start.where, channels_of(self.fields))

    def values(self, snapshot: Snapshot, name: str) -> np.ndarray:
        """Return the values [N, k] of one field, in the unit of the first case."""
        entry = self.entries[name]
        values = snapshot.gathered(name, entry)
        if values.shape[1] != self._widths[name]:
            problem = f"{name} has {values.shape[1]} components, but {self._widths[name]} in {self._first}"
            raise DataError(f"{snapshot.where}: {problem}. Correct the file, or move it away.")
        has_another_unit = any(snapshot.units.fields.get(key) != self.units.get(name) for key in entry.keys_or(name))
        if has_another_unit and name != MESH_DISPLACEMENT:
            values = self._in_unit(snapshot, name)
        if name not in self._planar:
            return values
        if not self._lies_in_the_mesh(values):
            remedy = f"To read all of it, write {name}: {{components: [0, 1, 2]}} in layout.fields."
            raise DataError(f"{snapshot.where}: {name} points out of the flat mesh, unlike in {self._first}. {remedy}")
        return values[:, self._axes]

    def warn_of_unread(self, snapshot: Snapshot) -> None:
        used = keys_of(self.entries) | keys_of(self._layout.parameters) | self._known_to_be_unread
        why = "not in layout.fields" if self._layout.fields is not None else f"not throughout {self._first}"
        self._warn.skipped(snapshot.where, [key for key in snapshot.arrays if key not in used], why)

    def _in_unit(self, snapshot: Snapshot, name: str) -> np.ndarray:
        """Convert each array on its own, because the columns that a layout joins may differ in their units."""
        entry, arrays = self.entries[name], {}
        for key in entry.keys_or(name):
            units = snapshot.units.fields.get(key), self.units.get(name)
            arrays[key] = in_common_unit(snapshot.arrays[key], *units, what=key, where=snapshot.where, warn=self._warn)
        return replace(snapshot, arrays=arrays).gathered(name, entry)

    def _choose(self, start: Snapshot, later: Sequence[Snapshot], targets_optional: bool) -> dict[str, Entry]:
        if self._layout.fields is None:
            taken = keys_of(self._layout.parameters)
            names = [name for frame in later or [start] for name in frame.arrays if name not in taken]
            once = [name for name in start.arrays if name not in (*names, *taken)]
            why = "only in the first frame; layout.fields can make it a static field"
            self._warn.skipped(start.where, once, why)
            self._known_to_be_unread.update(once)
            # Solvers write what they derive, such as the density, only once they have taken a step.
            if any(name in start.arrays for name in names):
                derived = [name for name in names if name not in start.arrays]
                why = "not in the first frame; layout.first_frame can start later"
                self._warn.skipped(start.where, derived, why)
                self._known_to_be_unread.update(derived)
                names = [name for name in names if name in start.arrays]
            return entries_of(list(dict.fromkeys(names)))
        stored = {name for frame in (start, *later) for name in frame.arrays}
        entries = entries_of(self._layout.fields)
        if targets_optional or not stored:
            return {name: entry for name, entry in entries.items() if set(entry.keys_or(name)) <= stored}
        return entries

    def _describe(self, name: str, frames: Sequence[Snapshot]) -> Field:
        entry, start = self.entries[name], frames[0]
        keys = entry.keys_or(name)
        having = [frame for frame in frames if set(keys) <= set(frame.arrays)] or [start]
        samples = [frame.gathered(name, entry) for frame in having]
        holder, width = having[0], samples[0].shape[1]
        self._widths[name] = width
        if unit := holder.units.fields.get(keys[0]):
            self.units[name] = unit

        is_as_stored = len(keys) == 1 and not entry.components
        stated = holder.types.get(keys[0]) if is_as_stored else None
        is_tensor = stated in ("symmetric_tensor", "tensor")
        channels = channel_names(name, width, self._axes)
        if is_tensor:
            channels = tuple(f"{name}_{number}" for number in range(width))
        stored_as: tuple[str, ...] = ()
        if is_as_stored and keys == [name]:
            channels, stored_as = holder.channels.get(name, channels), holder.stored_as.get(name, ())
        if not is_tensor and width == 3 and not entry.components and all(map(self._lies_in_the_mesh, samples)):
            self._planar.add(name)
            channels = tuple(channels[axis] for axis in self._axes)
            stored_as = tuple(stored_as[axis] for axis in self._axes) if stored_as else ()

        is_static = len(frames) > 1 and len(having) == 1 and holder is start
        field = Field(name, channels, default_type(len(channels), len(self._axes)), is_static)
        if stated and not type_problem(stated, len(channels), len(self._axes)):
            field = replace(field, type=stated, is_type_stated=True)
        elif looks_like_flags(samples):
            field = replace(field, type="category")
        return replace(field, stored_as=stored_as, is_carried=keys[0] in holder.carried)

    def _lies_in_the_mesh(self, vectors: np.ndarray) -> bool:
        """Tell whether vectors [N, 3] have only a solver's noise across a flat mesh. NaN is reported elsewhere."""
        size = np.abs(vectors.astype(np.float64))
        return not (np.delete(size, self._axes, axis=1) > 1e-5 * size.max()).any()
