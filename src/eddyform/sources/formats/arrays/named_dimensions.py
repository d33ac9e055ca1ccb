"""The meaning of variables with named dimensions, as in NetCDF and Zarr, by the CF conventions and by usual names."""

from collections import Counter
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.files.text import decode_text
from eddyform.sources.formats.arrays.conventions import CELL_KEYS, POSITION_KEYS, TIME_KEYS, Convention
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.formats.arrays.views import Axes
from eddyform.sources.layout import GRID_AXES, Entry, Layout, entries_of, entry_of, keys_of, parse_axes

_SPACE = ("point", *GRID_AXES)
_VECTOR_LABELS = ("xyz", "uvw")
_SPELLINGS = {
    "x": "x nx xc xt lon longitude rlon nlon nav_lon xlong west_east grid_longitude projection_x_coordinate",
    "y": "y ny yc yt lat latitude rlat nlat nav_lat xlat south_north grid_latitude projection_y_coordinate",
    "z": "z nz zc zt lev level plev pressure_level depth height altitude bottom_top",
    "time": "t nt time times step steps timestep time_step frame frames valid_time time_counter ocean_time",
    "case": "case cases sample samples member members ens ensemble ensemble_member member_id realization number "
    "run runs sim simulation trajectory experiment scenario batch",
    "point": "point points npoints node nodes nnodes n_node cell cells ncells vertex vertices station stations",
    "component": "component components comp channel channels variable dim ndim xyz vector direction",
}
_ROLES = {name: role for role, names in _SPELLINGS.items() for name in names.split()}
_DEGREES = {"east": "x", "e": "x", "north": "y", "n": "y"}


class NamedFile:
    """Works out the axes. The largest variable decides the space, and the layout's axes hold for all variables."""

    def __init__(self, file: Path, archive: Archive, layout: Layout) -> None:
        self._file, self._archive, self._layout = file, archive, layout
        self._dimensions = {key: array.dimensions for key, array in archive.items() if array.dimensions is not None}
        self._lengths = {
            name: length
            for key, names in self._dimensions.items()
            for name, length in zip(names, archive[key].shape, strict=True)
        }
        # The coordinate variable of each dimension has the dimension's name. Other variables list the auxiliary ones.
        self._index_keys = {names[0]: key for key, names in self._dimensions.items() if names == (_leaf(key),)}
        self._auxiliary = {name for array in archive.values() for name in array.text("coordinates").split()}
        self._describing = _describing_keys(archive)
        self._given = self._given_roles()
        self._coordinates = self._coordinate_roles()

    def convention(self) -> Convention:
        taken = {*self._describing, *self._coordinates, *self._index_keys.values()}
        taken |= {*keys_of(self._layout.parameters), self._layout.times or "", self._layout.cells or ""}
        numeric = [key for key in self._dimensions if self._archive[key].is_numeric]
        free = [key for key in numeric if key not in taken and _leaf(key) not in (*CELL_KEYS, *self._auxiliary)]
        wanted = [key for key in numeric if key in keys_of(self._layout.fields)]
        roles = self._roles()
        # Scalars, and series over the time or the cases, have no say in what the space is.
        spread = [key for key in wanted or free if self._extent(key, roles)]
        space = self._space(spread, roles)
        axis_of = self._axis_names(space, roles)

        axes = {key: key_axes for key in numeric if (key_axes := self._axes(key, axis_of)) is not None}
        space_axes = {axis_of[name] for name in space}
        fields = [key for key in free if space_axes and _names(axes.get(key, [])) & set(_SPACE) == space_axes]
        if strays := [key for key in wanted if key not in axes and not self._has_given_axes(key)]:
            problem = f"{self._describe(strays[0])}, but the other fields lie on {listed(space)}"
            raise DataError(f"{self._file}: '{strays[0]}' {problem}. Take it out of layout.fields, or give its axes.")
        positions = self._positions(space, axis_of, axes)
        used = {name for key in wanted or fields for name in self._dimensions[key]}
        entries, labels = self._entries(fields, axes, axis_of)
        elsewhere = [key for key in free if key not in fields and self._extent(key, roles)]
        return Convention(
            positions=positions,
            times=self._times(used, axis_of, axes),
            fields=entries,
            parameters=self._parameters(axes, used),
            axes=axes,
            labels=labels,
            silent=tuple(sorted({*self._describing, *self._coordinates, *self._index_keys.values()})),
            skipped={f"not on the dimensions {listed(space)}; layout.fields chooses others": elsewhere},
            sorts_axes="point" not in space_axes,
        )

    def _given_roles(self) -> dict[str, str]:
        entries = entries_of(self._layout.fields or []) | entries_of(self._layout.parameters or [])
        entries |= {"pos": entry_of(self._layout.positions)} if self._layout.positions else {}
        given: dict[str, str] = {}
        for name, entry in entries.items():
            for key in entry.keys_or(name):
                pairs = zip(self._dimensions.get(key, ()), parse_axes(entry.axes or ""), strict=False)
                given |= {dimension: group[0] for dimension, group in pairs if len(group) == 1}
        if len(times := self._dimensions.get(self._layout.times or "", ())) == 1:
            given[times[0]] = "time"
        return given

    def _has_given_axes(self, key: str) -> bool:
        entries = entries_of(self._layout.fields or [])
        return any(entry.axes and key in entry.keys_or(name) for name, entry in entries.items())

    def _coordinate_roles(self) -> dict[str, str]:
        """Return the variables that hold positions or times, with the axis of each. ``point`` stands for all axes."""
        roles = {}
        for key, names in self._dimensions.items():
            variable = self._archive[key]
            if key in self._describing or key in keys_of(self._layout.fields) or not variable.is_numeric:
                continue
            # A variable called depth or z is a field, unless something marks it as a coordinate.
            is_marked = names == (_leaf(key),) or _leaf(key) in self._auxiliary
            stated, named = _stated_role(variable), _role_of_name(key)
            spatial = [name for name in names if _role_of_name(name) not in ("case", "time")]
            is_placed = all(name in self._index_keys and _role_of_name(name) in GRID_AXES for name in spatial)
            if _leaf(key) in ("x", "y") and is_placed and not (is_marked or stated):
                continue  # the input or the target of a dataset for learning
            if is_marked and (role := stated or named or _role_of_name(key.rpartition("_")[2])) in (*GRID_AXES, "time"):
                roles[key] = str(role)
            elif (stated or named) in ("x", "y") or (_leaf(key) in TIME_KEYS and len(names) <= 1):
                roles[key] = str(stated or named)
            elif _leaf(key) in POSITION_KEYS and len(names) >= 2:
                roles[key] = "point"
        flat = {self._dimensions[key] for key, role in roles.items() if role == "x"}
        roles |= {key: "z" for key, names in self._dimensions.items() if _leaf(key) == "z" and names in flat}
        keys = entry_of(self._layout.positions).keys_or("pos") if self._layout.positions else []
        if keys and set(keys) <= set(self._dimensions):
            is_joint = len(keys) == 1 and len(self._dimensions[keys[0]]) >= 2
            roles = {key: role for key, role in roles.items() if role == "time" or key in self._index_keys.values()}
            roles |= dict(zip(keys, ["point"] if is_joint else GRID_AXES, strict=False))
        return roles

    def _roles(self) -> dict[str, str]:
        """Return the role of each dimension, as far as it is known."""
        roles = {name: role for name in self._lengths if (role := _role_of_name(name))}
        for name, key in self._index_keys.items():
            if role := _stated_role(self._archive[key]):
                roles[name] = role
        along: dict[tuple[str, ...], set[str]] = {}
        for key, role in self._coordinates.items():
            if role == "time" and len(self._dimensions[key]) == 1:
                roles.setdefault(self._dimensions[key][0], "time")
        for key, role in self._coordinates.items():
            spatial = tuple(name for name in self._dimensions[key] if roles.get(name) not in ("time", "case"))
            if role == "point" and len(spatial) >= 2:
                *_, points, components = spatial if self._lengths[spatial[-1]] <= 3 else spatial[::-1]
                roles |= {points: "point", components: "component"}
            elif role in GRID_AXES:
                along.setdefault(spatial, set()).add(role)
        for names, axes in along.items():
            if len(names) == 1 and (len(axes) > 1 or roles.get(names[0]) in (None, *GRID_AXES)):
                roles[names[0]] = "point" if len(axes) > 1 else min(axes)
            elif len(names) > 1:  # a curved grid, whose last dimension is x by custom
                roles |= {name: axis for name, axis in zip(names[::-1], GRID_AXES, strict=False) if name not in roles}
        return roles | self._given

    def _extent(self, key: str, roles: dict[str, str]) -> tuple[str, ...]:
        """Return the dimensions of a variable that may be spatial."""
        names = [name for name in self._dimensions[key] if self._lengths[name] != 1 or self._given.get(name) in _SPACE]
        return tuple(sorted(name for name in names if roles.get(name) not in ("time", "case", "component")))

    def _space(self, keys: list[str], roles: dict[str, str]) -> list[str]:
        """Return the spatial dimensions of the largest variable, or of the coordinates in a file without fields."""
        if not keys:
            spanned = {name for key in self._coordinates for name in self._extent(key, roles)}
            return sorted((name for name in spanned if roles.get(name) in _SPACE), key=roles.__getitem__)
        extents = {key: self._extent(key, roles) for key in keys}
        counts = Counter(extents[key] for key in keys)
        main = max(keys, key=lambda key: (len(extents[key]), counts[extents[key]], self._archive[key].size))
        names = self._dimensions[main]
        space = [name for name in extents[main] if roles.get(name) in _SPACE]
        if names[-1] not in (*roles, *self._index_keys) and space and self._lengths[names[-1]] <= 3:
            roles[names[-1]] = "component"
        long = [name for name in names if self._lengths[name] != 1]
        known = [roles[name] for name in long if name in roles]
        is_clear = len(set(known)) == len(long) and not ("point" in known and len(space) > 1)
        if not is_clear and not self._has_given_axes(main):
            axes = " ".join(roles.get(name, f"<{name}>") for name in names)
            problem = f"{self._describe(main)}, and it is not clear what each of them is"
            choices = "case, time, component, and point or x, y, z may stand once each"
            remedy = f"Complete layout: {{fields: {{{main}: {{axes: {axes}}}}}}}, where {choices}."
            raise DataError(f"{self._file}: '{main}' {problem}. {remedy}")
        # If the file has several kinds of frames or cases, those of this variable count.
        for name, role in list(roles.items()):
            if role in ("time", "case") and role in known and name not in long:
                del roles[name]
        return sorted(space, key=roles.__getitem__)

    def _axis_names(self, space: list[str], roles: dict[str, str]) -> dict[str, str]:
        """Return the axis of each dimension that is read. A section in y and z has the axes x and y."""
        axis_of = {name: role for name, role in roles.items() if role not in _SPACE}
        is_settled = any(name in self._given or roles[name] == "point" for name in space)
        return axis_of | dict(zip(space, [roles[name] for name in space] if is_settled else GRID_AXES, strict=False))

    def _axes(self, key: str, axis_of: dict[str, str]) -> Axes | None:
        names = self._dimensions[key]
        if any(name not in axis_of and self._lengths[name] != 1 for name in names):
            return None
        axes = [[axis_of[name]] if name in axis_of else [] for name in names]
        # Of two dimensions of one kind, such as the start of a forecast and its steps, one may have a single entry.
        for index, name in enumerate(names):
            if self._lengths[name] == 1 and axes.count(axes[index]) > 1:
                axes[index] = []
        return axes

    def _positions(self, space: list[str], axis_of: dict[str, str], axes: dict[str, Axes]) -> list[str]:
        placed = {key: role for key, role in self._coordinates.items() if _names(axes.get(key, [])) & set(_SPACE)}
        placed = {key: role for key, role in placed.items() if role != "time"}
        if joint := [key for key, role in placed.items() if role == "point"]:
            return joint[:1]
        # The coordinates of the dimensions themselves win over longitudes and latitudes beside a map projection.
        index_keys = [self._index_keys[name] for name in space if name in self._index_keys]
        is_grid = all(axis_of[name] != "point" for name in space)
        if is_grid and len(index_keys) == len(space) and all(key in axes for key in index_keys):
            only_count = all(self._archive[key].dtype.kind in "iu" and key not in placed for key in index_keys)
            if not (only_count and placed):
                return index_keys
        by_axis = [next((key for key in placed if placed[key] == axis), None) for axis in GRID_AXES]
        keys = [key for key in by_axis if key]
        spanned = {name for key in keys for name in self._dimensions[key]}
        bare = [name for name in space if name not in spanned]
        if bare and (keys or not is_grid) and not self._layout.positions:
            remedy = "Add them to the file, or name the variables that have them in layout.positions."
            raise DataError(f"{self._file} has no coordinates along the dimension {bare[0]}. {remedy}")
        return keys

    def _times(self, used: set[str], axis_of: dict[str, str], axes: dict[str, Axes]) -> str | None:
        """Return the key of the times. A variable called a time wins over a coordinate that numbers the steps."""
        keys = [key for key, role in self._coordinates.items() if role == "time"]
        keys += [key for name, key in self._index_keys.items() if axis_of.get(name) == "time"]
        keys = [key for key in keys if key in axes and _names(axes[key]) <= {"case", "time"}]
        keys = [key for key in keys if set(self._dimensions[key]) <= used]
        if any(axis_of.get(name) == "time" and self._lengths[name] > 1 for name in used):
            keys = [key for key in keys if ["time"] in axes[key]]
        return max(keys, key=lambda key: (self._archive[key].size, _leaf(key) in TIME_KEYS), default=None)

    def _parameters(self, axes: dict[str, Axes], used: set[str]) -> list[str]:
        """Return the keys with one number per file or per case. A coordinate such as ``member`` only counts cases."""
        counting = {key for name, key in self._index_keys.items() if _role_of_name(name) or name not in used}
        keys = [key for key, array in self._archive.items() if array.is_attribute and "/" not in key]
        keys += [key for key in axes if _names(axes[key]) <= {"case", "component"} and key not in counting]
        keys = [key for key in keys if key not in self._describing and key not in self._coordinates]
        return [key for key in keys if self._archive[key].is_attribute or _role_of_name(key) != "case"]

    def _entries(
        self, keys: list[str], axes: dict[str, Axes], axis_of: dict[str, str]
    ) -> tuple[dict[str, Entry], dict[str, list[str]]]:
        """Return the fields and the labels of their components. Components such as p and T become separate fields."""
        entries, labels = {}, {}
        for key in keys:
            stacked = next((name for name in self._dimensions[key] if axis_of.get(name) == "component"), "")
            coordinate, names = self._index_keys.get(stacked), []
            if coordinate and not self._archive[coordinate].is_numeric:
                names = labels[coordinate] = labels_of(self._archive[coordinate])
            if any(vector.startswith("".join(names).lower()) for vector in _VECTOR_LABELS):
                entries[key] = Entry()
            else:
                prefix = f"{key}_" if len(keys) > 1 else ""
                entries |= {prefix + name: Entry(key=key, components=[index]) for index, name in enumerate(names)}
        return entries, labels

    def _describe(self, key: str) -> str:
        return f"has the dimensions ({', '.join(self._dimensions[key])})"


def _leaf(key: str) -> str:
    return key.rpartition("/")[2]


def _names(axes: Axes) -> set[str]:
    return {name for group in axes for name in group}


def _role_of_name(name: str) -> str | None:
    """Return ``x``, ``y``, ``z``, ``time``, ``case``, ``point`` or ``component``, if the name is a usual one."""
    return _ROLES.get(name.rpartition("/")[2].lower())


def _stated_role(coordinate: Variable) -> str | None:
    units = coordinate.text("units").lower()
    if (axis := coordinate.text("axis").lower()) in ("x", "y", "z", "t"):
        return _ROLES[axis]
    if " since " in units:
        return "time"
    if units.startswith("degree") and (role := _DEGREES.get(units.partition("_")[2])):
        return role
    return _role_of_name(coordinate.text("standard_name")) or ("z" if coordinate.text("positive") else None)


def _describing_keys(archive: Archive) -> set[str]:
    """Return the variables that describe others: bounds of cells, map projections and the topology of a mesh."""
    references = ("bounds", "climatology", "grid_mapping")
    named = {array.text(attribute) for array in archive.values() for attribute in references}
    keys = {key for key in archive if key.rpartition("/")[2] in named or key.endswith(("_bnds", "_bounds"))}
    return keys | {key for key, array in archive.items() if array.text("cf_role") or array.text("grid_mapping_name")}


def labels_of(variable: Variable) -> list[str]:
    """Return the entries of a coordinate that is text."""
    return [decode_text(label) if isinstance(label, bytes) else str(label) for label in variable[:].tolist()]
