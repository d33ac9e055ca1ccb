"""``eddyform inspect``: what a file or folder of simulations holds, and what is wrong with it."""

import argparse
import ctypes
import json
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eddyform.commands.inputs import data_files
from eddyform.commands.shared_flags import add_layout_flag, read_layout
from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError
from eddyform.core.names import user_path
from eddyform.core.process import importing_torch
from eddyform.files.atomic import write_files
from eddyform.files.destinations import Inputs, claimed_file
from eddyform.run.logs import RunLog

if TYPE_CHECKING:
    from eddyform.study.findings import Findings

logger = logging.getLogger(__name__)
_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2


def _flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = FlagParser("eddyform inspect", "Read and describe all of the data. Exits with 1 if it has problems.")
    add = parser.add_argument
    add("path", type=user_path, metavar="PATH", help="a file or folder of simulations")
    add_layout_flag(parser)
    add("--picture", type=user_path, metavar="FILE", help="the PNG to draw (default: inspect_<name>.png)")
    add("--json", action="store_true", help="print one JSON object, and draw only if --picture is given")
    flags = parser.parse_all(arguments)
    if flags.picture and flags.picture.suffix.lower() != ".png":
        parser.error(f"argument --picture: '{flags.picture}' must end in .png")
    return flags


class _KeptWarnings(RunLog):
    """Keeps the warnings, so that they are listed and counted with the findings."""

    def __init__(self) -> None:
        super().__init__(0, 1)
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno != logging.WARNING:
            super().emit(record)
        elif (text := self.format(record)) not in self.warnings:
            self.warnings.append(text)


def inspect(arguments: Sequence[str]) -> int:
    log = _KeptWarnings()
    as_json = "--json" in arguments and not {"-h", "--help"} & set(arguments)
    with log.installed():
        return _inspect_as_json(arguments, log) if as_json else _inspect_as_text(arguments, log)


def _inspect_as_text(arguments: Sequence[str], log: _KeptWarnings) -> int:
    flags = _flags(arguments)
    try:
        findings = _examine(flags)
        from eddyform.commands.fact_sheet import fact_sheet

        print("\n".join([*fact_sheet(findings.facts), *_listed("warning", [*log.warnings, *findings.warnings])]))
        log.warnings.clear()
        print("\n".join(_listed("problem", findings.problems) or ["", "no problems"]), flush=True)
        if file := _draw(findings, flags):
            print(f"picture: {file}")
        return 1 if findings.problems else 0
    finally:
        for warning in log.warnings:  # what was said before a failure, or while drawing
            print(f"warning: {warning}", file=sys.stderr)


def _inspect_as_json(arguments: Sequence[str], log: _KeptWarnings) -> int:
    """Print one JSON object. A program reads it, so every failure becomes one of its problems."""
    with output_diverted():
        from eddyform.study.facts import no_facts

        facts, picture = no_facts(), None
        warnings: list[str] = []
        problems: list[str] = []
        try:
            flags = _flags(arguments)
            findings = _examine(flags)
            facts, warnings, problems = findings.facts, list(findings.warnings), list(findings.problems)
            picture = _draw(findings, flags) if flags.picture else None
        except UserError as error:
            problems.append(str(error))
        except MemoryError as error:
            problems.append(f"out of memory. {error}".rstrip())
        except Exception as error:
            traceback.print_exc()
            problems.append(f"inspect failed with {type(error).__name__}: {error}")
    outcome = {"picture": picture and str(picture), "warnings": [*log.warnings, *warnings], "problems": problems}
    print_json(facts | outcome)
    return 1 if problems else 0


def _examine(flags: argparse.Namespace) -> "Findings":
    layout = read_layout(flags.layout)
    with importing_torch():
        from eddyform.study.findings import examine

    if flags.picture:
        Inputs(data_files(flags.path, flags.layout)).check_apart(flags.picture, "--picture")
    return examine(flags.path, layout)


def _draw(findings: "Findings", flags: argparse.Namespace) -> Path | None:
    """Save the picture and return its path, or None if it cannot be drawn."""
    if findings.draw is None:
        return None
    try:
        picture = findings.draw()
    except Exception as error:  # the findings hold whether or not a library can draw these cells
        logger.warning(f"cannot draw {flags.path}: {str(error) or type(error).__name__}")
        return None
    file: Path = flags.picture or Path(f"inspect_{Path(os.path.abspath(flags.path)).stem}.png")
    inputs = Inputs(data_files(flags.path, flags.layout))
    if not flags.picture and (inputs.holding(Path()) or not os.access(".", os.W_OK)):
        file = Path(tempfile.mkdtemp(prefix="eddyform_")) / file
    with claimed_file(file, inputs, "--picture", overwrite=True):
        write_files({file: lambda stream: picture.save(stream, "PNG")})
    return file


def _listed(noun: str, messages: Sequence[str]) -> list[str]:
    head = f"{len(messages)} {noun if len(messages) == 1 else noun + 's'}"
    return ["", head, *(f"  {message}" for message in messages)] if messages else []


@contextmanager
def output_diverted() -> Iterator[None]:
    """Send all that is printed to standard error, also by the compiled code of a file's reader."""
    sys.stdout.flush()
    original = os.dup(_STANDARD_OUTPUT)
    os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        # C keeps what it prints to a pipe until the process ends.
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
        os.dup2(original, _STANDARD_OUTPUT)
        os.close(original)


def print_json(contents: Mapping[str, Any]) -> None:
    """Print ``contents`` with null for NaN and infinity, which JSON lacks."""
    finite = json.loads(json.dumps(contents), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2), flush=True)
