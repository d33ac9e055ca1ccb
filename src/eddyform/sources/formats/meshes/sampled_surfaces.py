"""The surfaces that OpenFOAM's function objects write, as ``postProcessing/<function>/<time>/<surface>.vtp``."""

from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.cases import chosen, contents
from eddyform.sources.formats.meshes.indices import Listed
from eddyform.sources.formats.snapshots.frame_files import NUMBER
from eddyform.sources.layout import Layout

POST_PROCESSING = "postProcessing"


def sampled_surfaces(case: Path, kind: str, layout: Layout) -> list[Listed]:
    """Lists the file of each surface at each time. There are none in a folder without ``postProcessing``."""
    if not (case / POST_PROCESSING).is_dir():
        return []
    by_function = {}
    for function in contents(case / POST_PROCESSING)[1]:
        times = [folder for folder in contents(function)[1] if NUMBER.fullmatch(folder.name)]
        files = [(float(time.name), file) for time in times for file in chosen(contents(time)[0], kind, layout)]
        if files:
            by_function[function.name] = [Listed(time, file, file.stem) for time, file in files]
    if len(by_function) > 1:
        (first, surfaces), (second, _), *_ = by_function.items()
        remedy = f"Choose among them by their files' names, as in layout: {{files: {surfaces[0].file.name}}}."
        raise DataError(f"{case / POST_PROCESSING} has surfaces in both {first} and {second}. {remedy}")
    return next(iter(by_function.values()), [])
