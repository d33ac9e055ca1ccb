"""Signs that the frames of one simulation are being read as cases, which would put it into every split."""

from collections.abc import Callable

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.arrays.array_plan import TIME_KEYS
from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.formats.arrays.views import Contents
from eddyform.sources.memory import Notices


def warn_of_frames_as_cases(found: Contents, archive: Archive, notices: Notices) -> None:
    """For a file with the axis ``case``. Snapshots may be meant as steady cases, so this is no error."""
    cases = found.sizes.get("case", 1)
    if "time" in found.sizes or cases == 1:
        return
    parameters = {view.key for views in found.parameters.values() for view in views}
    times = [key for key in TIME_KEYS if key in archive and key not in parameters and archive[key].size == cases]
    repeated = [view for view in found.positions if "case" in view.sizes]
    if times:
        sign = f"'{times[0]}' has a time for each"
    elif repeated and all(np.array_equal(view.read(0), view.read(cases - 1)) for view in repeated):
        sign = f"'{repeated[0].key}' repeats the same positions for each"
    else:
        return
    remedy = "If they are, write time for case in the layout, or one simulation is both trained and tested on"
    notices.once(found.where, f"its {cases} cases look like the frames of one simulation: {sign}. {remedy}")


def check_single_times(first: Contents, open_second: Callable[[], Contents]) -> None:
    """Refuses files with one frame each at different times, as a model of the weather writes them."""
    if first.times is None or first.times.array.size != 1 or first.times.array.dimensions is None:
        return
    second = open_second()
    if second.times is None or second.times.array.size != 1:
        return
    stamps = [(each.read(0).item(), each.array.text("units")) for each in (first.times, second.times)]
    if stamps[0] != stamps[1]:
        problem = f"{first.where} and {second.where} hold one time each, and these differ"
        frames = "If they are frames of one simulation, join them along the time, as xarray.concat or ncrcat does"
        raise DataError(f"{problem}. {frames}. If each is a steady case, write layout: {{first_frame: -1}}.")
