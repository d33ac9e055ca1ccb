"""Cases that are one file, or a folder with a numbered file for each frame."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.cases import chosen, contents, files_of
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce

NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+|E[-+]\d+)?)")
_SWEPT = re.compile(
    r"(?<![a-z])(re|ma|mach|aoa|alpha|angle|speed|velocity|load|rpm|design|dp|case|variant)[-_= ]?[\d.]+$",
    re.IGNORECASE,
)


def cases_in(folder: Path, kind: str, layout: Layout, notices: WarnOnce) -> list[Path]:
    """The files of a folder or its subfolders, whichever are more."""
    files, folders = files_of(folder, kind, layout, notices), contents(folder)[1]
    if layout.series is True and files:
        return [folder]
    filled = [each for each in folders if chosen(contents(each)[0], kind, layout)]
    cases = max(files, filled, key=len)
    kept = set(cases)
    notices.skipped(folder, [each.name for each in (*files, *folders) if each not in kept], "not a case")
    if layout.series == "never" and cases is filled:
        return [file for each in filled for file in chosen(contents(each)[0], kind, layout)]
    return cases


def refuse_a_sweep(folder: Path, files: Sequence[Path]) -> None:
    """Refuses to read the numbered files in a case's folder as its frames if they have names such as Re_100."""
    words = [_SWEPT.search(file.stem) for file in files[:2]]
    if len(words) == 2 and words[0] and words[1] and words[0][0] != words[1][0]:
        problem = f"has files that are numbered by '{words[0][1]}', which may be cases or frames in time"
        remedy = "If each is a steady case, write layout: {series: never}, and otherwise {series: true}."
        raise DataError(f"{folder} {problem}. {remedy}")


def numbered_frames(folder: Path, files: Sequence[Path]) -> list[tuple[float, Path]]:
    """The files in the order of the one number in which their names differ."""
    if len(files) < 2:
        return [(0.0, file) for file in files]
    parts = [NUMBER.split(file.name) for file in files]
    odd = next((file for file, each in zip(files, parts, strict=True) if each[::2] != parts[0][::2]), None)
    varying = [] if odd else [i for i in range(1, len(parts[0]), 2) if len({each[i] for each in parts}) > 1]
    numbers = [float(each[varying[-1]]) for each in parts] if varying else []
    if len(set(numbers)) != len(files):
        problem = f"{files[0].name} and {(odd or files[1]).name} are not frames of one series, as flow_0 and flow_1 are"
        remedy = "Choose the frames with a pattern in layout.files, and any further regions with layout.regions."
        raise DataError(f"{folder}: {problem}. {remedy}")
    return sorted(zip(numbers, files, strict=True))


def check_gaps(where: Path, stamps: Sequence[float], timed: bool) -> None:
    """Refuse evenly spaced frames of which some are missing. Steps that are uneven throughout are let pass."""
    # Solvers keep the initial state when they purge old results, so the first step in time may be long.
    stamps = stamps[1:] if timed else stamps
    if len(steps := np.diff(stamps)) < 2 or steps.min() <= 0:
        return
    multiples = steps / steps.min()
    whole = np.round(multiples)
    if np.abs(multiples / whole - 1).max() < 0.01 and 0.5 <= (whole == 1).mean() < 1:
        gap, unit = int(np.argmax(whole > 1)), "time" if timed else "number"
        problem = f"the frame with {unit} {stamps[gap] + steps.min():g} is missing, before {stamps[gap + 1]:g}"
        raise DataError(f"{where}: {problem}. Restore it, start later with layout.first_frame, or move the case away.")
