"""Which time folders of a case are its frames."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.sources.formats.openfoam.folders import MeshHistory, file_names, may_be_field
from eddyform.sources.formats.openfoam.poly_mesh import have_the_same_cells
from eddyform.sources.memory import WarnOnce

BEFORE_A_RUN = ("0.orig", "0.org")
"""Where a case keeps its initial fields until it is run."""


@dataclass(frozen=True)
class Frame:
    """``folder`` is the name of the folder with the fields. A bare mesh has none."""

    time: float
    folder: str | None


def find_frames(
    root: Path, region: str, times: Sequence[str], mesh: MeshHistory, named: Collection[str], warn: WarnOnce
) -> list[Frame]:
    """Return the ``times`` that have fields. Any file that the layout has ``named`` counts as a field."""
    moved = [time for time in mesh.times_with("points") if time not in mesh.times_with("faces")]

    def has_fields(folder: str) -> bool:
        names = file_names(root / folder / region)
        return any(name in named or may_be_field(name, mesh_moves=bool(moved)) for name in names)

    kept = [time for time in times if has_fields(time)]
    if moved and not set(kept[1:]) & set(moved):
        # Only the mesh was moved, as by moveDynamicMesh.
        kept = sorted({*kept, *moved, times[0]}, key=float)
    if empty := [time for time in times if time not in kept and time not in mesh.times_with("faces")]:
        counted = f"{len(empty)} time {'folders' if len(empty) > 1 else 'folder'} without fields"
        warn.once(root, f"skipping {counted} ({listed(empty)})")
    if kept and not mesh.times_with("points") and "meshPhi" in file_names(root / kept[-1] / region):
        problem = "meshPhi says that the mesh moved, but no time folder has polyMesh/points"
        raise DataError(f"{root}: {problem}. Restore those, or remove meshPhi to read the mesh as at rest.")
    if kept:
        return [Frame(float(time), time) for time in kept]
    # Of a mesher's stages, the last is the finished one. A mesh without any fields is a new geometry.
    meshed_at = max(map(float, mesh.times_with("faces")), default=0.0)
    return [Frame(meshed_at, next(filter(has_fields, BEFORE_A_RUN), None))]


def check_one_mesh(frames: Sequence[Frame], first_frame: int, mesh: MeshHistory) -> None:
    """Refuse frames, from ``first_frame`` on, that are not all on the last cells that the case has."""
    if not mesh.times_with("faces"):
        return
    last = mesh.folder("faces", float("inf"))
    start = len(frames)
    while start and have_the_same_cells(mesh.folder("faces", frames[start - 1].time), last):
        start -= 1
    if start <= min(range(len(frames))[first_frame:], default=start):
        return
    overwrite = "If snappyHexMesh or another mesher left it there, run that with -overwrite"
    if start == len(frames):
        problem = f"is a newer mesh than that of the last fields, which are in {frames[-1].folder}"
        raise DataError(f"{last} {problem}. {overwrite}. Otherwise move it away.")
    problem = f"has other cells than the mesh at time {frames[start - 1].time:g}"
    remedy = f"{overwrite}, or write layout: {{first_frame: {start}}}. Otherwise resample the frames onto one mesh."
    raise DataError(f"{last} {problem}. A mesh may move, but its topology must not change. {remedy}")
