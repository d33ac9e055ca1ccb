"""The flags that give values to parameters, and the tables that ``suggest`` and ``optimize`` answer with."""

import argparse
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from decimal import Decimal
from pathlib import Path

from eddyform.commands.inputs import data_files, model_files, training_files
from eddyform.config.flags import FlagParser
from eddyform.core.limits import MOST_DESIGNS
from eddyform.core.names import user_path
from eddyform.files.atomic import write_table
from eddyform.files.destinations import Inputs, claimed_file


def values_of(text: str) -> tuple[str, list[float]]:
    """Parse ``NAME=1``, ``NAME=20,30`` or ``NAME=FIRST:LAST:STEP``, which includes its last value."""
    name, _, listed = text.rpartition("=")
    try:
        values = [value for part in listed.split(",") for value in _values(part)]
    except (ArithmeticError, ValueError):
        values = []
    if not (name and values and all(map(math.isfinite, values))):
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, NAME=A,B or NAME=FIRST:LAST:STEP, got '{text}'")
    return name, values


def _values(text: str) -> list[float]:
    if ":" not in text:
        return [float(text)]
    first, last, step = map(Decimal, text.split(":"))  # as decimals, 0:0.3:0.1 ends with 0.3
    if not step or (last - first) / step < 0:
        raise argparse.ArgumentTypeError(f"steps of {step} do not lead from {first} to {last}")
    if (last - first) / step >= MOST_DESIGNS:
        raise argparse.ArgumentTypeError(f"'{text}' has more values than the limit of {MOST_DESIGNS:,} designs")
    return [float(first + number * step) for number in range(int((last - first) / step) + 1)]


def value_of(text: str) -> tuple[str, float]:
    name, values = values_of(text)
    if len(values) > 1:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, got '{text}'")
    return name, values[0]


def bounds_of(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        low, high = map(float, ends.split(":"))
        if name and low < high:
            return name, (low, high)
    raise argparse.ArgumentTypeError(f"expected NAME=LOW:HIGH, got '{text}'")


def add_table_flags(parser: FlagParser, what: str) -> None:
    parser.add_argument("--output", "-o", type=user_path, metavar="FILE", help=f"also write {what} as CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def claimed_table(flags: argparse.Namespace, cases: Path | None) -> AbstractContextManager[None]:
    """Claim the file of ``--output``, if there is one, for a command that reads a model and these ``cases``."""
    if flags.output is None:
        return nullcontext()
    inputs = Inputs([*model_files(flags.model), *training_files(flags.model), *data_files(cases, flags.layout)])
    return claimed_file(flags.output, inputs, "--output", overwrite=flags.overwrite)


def write_rows(file: Path | None, rows: Sequence[Mapping[str, str | float]]) -> None:
    from eddyform.inference.outputs.quantity_table import as_cells

    if file is not None:
        write_table(file, [list(rows[0]), *(as_cells(list(rows[0]), row) for row in rows)])
