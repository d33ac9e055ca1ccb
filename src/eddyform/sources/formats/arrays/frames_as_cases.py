"""Signs that the frames of one simulation are being read as cases, which would put it into every split."""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.arrays.array_plan import TIME_KEYS
from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.formats.arrays.views import Contents, all_views, probed_steps
from eddyform.sources.source import Source

_CASES_PROBED = 8


def refuse_frames_as_cases(source: Source, contents: Contents, archive: Archive) -> None:
    """Refuse a source whose first file has the axis ``case`` where that counts frames."""
    cases = contents.sizes.get("case", 1)
    if "time" in contents.sizes or cases == 1:
        return
    if key := _rising_times(contents, archive):
        sign, otherwise = f"'{key}' has a later time for each", f"name {key} in layout.parameters"
    elif (sign := _sign_in_arrays(contents)) and not _parameters_differ(source):
        otherwise = "give them the parameters that set them apart"
    else:
        return
    problem = f"its {cases} cases look like the frames of one simulation, which would be both trained and tested on"
    remedy = f"Write time for case in the axes of the layout. If they are separate steady cases, {otherwise}."
    raise DataError(f"{contents.where}: {problem}: {sign}. {remedy}")


def _parameters_differ(source: Source) -> bool:
    probed = [source.cases[index] for index in probed_steps(range(len(source.cases)), _CASES_PROBED)]
    return len({tuple(source.parameters(case).values()) for case in probed}) > 1


def _rising_times(contents: Contents, archive: Archive) -> str | None:
    parameters = {view.key for view in all_views(contents.parameters)}
    for key in TIME_KEYS:
        is_free = key in archive and key not in parameters and archive[key].is_numeric
        if is_free and archive[key].size == contents.sizes["case"] and (np.diff(archive[key][...].ravel()) > 0).all():
            return key
    return None


def _sign_in_arrays(contents: Contents) -> str:
    """Return what shows that the cases are frames, or nothing."""
    last = contents.sizes["case"] - 1
    fields = [view for view in all_views(contents.fields) if "case" in view.sizes]
    for view in contents.positions:
        # With several fields on one mesh, one may be the input that sets the cases apart, unless this is MeshGraphNets.
        is_unexplained = "case" in view.sizes and (len(contents.fields) == 1 or view.key == "mesh_pos")
        if is_unexplained and np.array_equal(view.read(0), view.read(last)):
            return f"'{view.key}' repeats the same positions for each"
    starts = {view.key: (view.read(0), view.read(1)) for view in fields}
    for earlier, later in permutations(starts, 2):
        if np.array_equal(starts[later][0], starts[earlier][1]) and not np.array_equal(*starts[earlier]):
            return f"'{later}' of the first is '{earlier}' of the second"
    return ""


def check_single_times(first: Contents, open_second: Callable[[], Contents]) -> None:
    """Refuse files with one frame each at different times, as a weather model writes them."""
    if first.times is None or first.times.array.size != 1 or first.times.array.dimensions is None:
        return
    second = open_second()
    if second.times is None or second.times.array.size != 1:
        return
    stamps = [(view.read(0).item(), view.array.text("units")) for view in (first.times, second.times)]
    if stamps[0] != stamps[1]:
        problem = f"{first.where} and {second.where} hold one time each, and these differ"
        frames = "If they are frames of one simulation, join them along the time, as xarray.concat or ncrcat does"
        raise DataError(f"{problem}. {frames}. If each is a steady case, write layout: {{first_frame: -1}}.")
