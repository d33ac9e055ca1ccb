"""What a named dimension or a coordinate stands for, by the CF conventions and by the names in common use."""

from eddyform.files.text import decode_text
from eddyform.sources.formats.arrays.variables import Archive, Variable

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


def role_of_name(name: str) -> str | None:
    """Return ``x``, ``y``, ``z``, ``time``, ``case``, ``point`` or ``component``, if the name is a usual one."""
    return _ROLES.get(name.rpartition("/")[2].lower())


def stated_role(coordinate: Variable) -> str | None:
    """Return the role that the attributes of a coordinate state."""
    units = coordinate.text("units").lower()
    if (axis := coordinate.text("axis").lower()) in ("x", "y", "z", "t"):
        return _ROLES[axis]
    if " since " in units:
        return "time"
    if units.startswith("degree") and (role := _DEGREES.get(units.partition("_")[2])):
        return role
    return role_of_name(coordinate.text("standard_name")) or ("z" if coordinate.text("positive") else None)


def describing_keys(archive: Archive) -> set[str]:
    """Return the variables that describe others: bounds of cells, map projections and the topology of a mesh."""
    references = ("bounds", "climatology", "grid_mapping")
    named = {array.text(attribute) for array in archive.values() for attribute in references}
    keys = {key for key in archive if key.rpartition("/")[2] in named or key.endswith(("_bnds", "_bounds"))}
    return keys | {key for key, array in archive.items() if array.text("cf_role") or array.text("grid_mapping_name")}


def labels_of(variable: Variable) -> list[str]:
    """Return the entries of a coordinate that is text."""
    return [decode_text(label) if isinstance(label, bytes) else str(label) for label in variable[:].tolist()]
