"""``eddyform suggest`` and ``eddyform optimize``, which choose designs, and the flags that give parameters values."""

import argparse
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from decimal import Decimal
from pathlib import Path

from eddyform.commands.inputs import data_files, model_files
from eddyform.commands.shared_flags import add_model_flags, add_output_flags, model_choice, read_layout, using_a_model
from eddyform.config.flags import FlagParser, count
from eddyform.core.limits import MOST_DESIGNS
from eddyform.core.names import user_path
from eddyform.files.atomic import write_table
from eddyform.files.destinations import Inputs, claimed_file


def suggest(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform suggest", "Rank which cases to simulate next, by how much they would teach a model.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a run folder, or the export of a calibrated one")
    add("candidates", type=user_path, metavar="CANDIDATES", help="unsolved cases or surfaces, or a table of designs")
    add("--count", type=count, required=True, metavar="N", help="how many cases to choose")
    add("--set", type=values_of, action="append", default=[], metavar="NAME=VALUES", help="parameter values to try")
    add_output_flags(parser, "also write the ranking as CSV")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    from eddyform.commands.fact_sheet import aligned
    from eddyform.run.opening import suggestions

    with using_a_model(flags), _claimed_table(flags, flags.candidates):
        rows = suggestions(model_choice(flags), flags.candidates, layout, dict(flags.set), flags.count)
        _write_rows(flags.output, rows)
    cells = [[value if isinstance(value, str) else f"{value:.6g}" for value in row.values()] for row in rows]
    print("\n".join(aligned([list(rows[0]), *cells])))
    return 0


def optimize(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform optimize", "Find the best parameters within the range that a steady model knows.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from eddyform export, or a run folder")
    add("input", nargs="?", type=user_path, metavar="INPUT", help="a case, or several to choose among")
    goal = parser.add_mutually_exclusive_group(required=True).add_argument
    goal("--minimize", metavar="FORMULA", help="a column of quantities.csv, or a formula of those and the parameters")
    goal("--maximize", metavar="FORMULA", help="such as 'wing/lift / wing/drag'")
    add("--constraint", action="append", default=[], metavar="TEXT", help="such as 'wing/lift >= 500'; may be repeated")
    help = "the range of a parameter (default: each parameter without --set varies over its training range)"
    add("--bounds", type=_bounds_of, action="append", default=[], metavar="NAME=LOW:HIGH", help=help)
    add("--set", type=_value_of, action="append", default=[], metavar="NAME=VALUE", help="hold a parameter fixed")
    add("--integer", action="append", default=[], metavar="NAME", help="a parameter that takes whole numbers only")
    add_output_flags(parser, "also write the design as CSV")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    from eddyform.cases.frames import HIGH, LOW
    from eddyform.run.opening import optimum

    with using_a_model(flags), _claimed_table(flags, flags.input):
        best, hidden = optimum(
            model_choice(flags),
            flags.input,
            layout,
            minimize=flags.minimize,
            maximize=flags.maximize,
            constraints=flags.constraint,
            bounds=dict(flags.bounds),
            parameters=dict(flags.set),
            integers=flags.integer,
        )
        _write_rows(flags.output, [best])
    ends = {name + end for name in best for end in (LOW, HIGH)}
    asked = " ".join([flags.minimize or flags.maximize, *flags.constraint])
    shown = [name for name in best if name not in ends and (name not in hidden or name in asked)]
    for name in shown:
        value = best[name] if isinstance(best[name], str) else f"{best[name]:.6g}"
        interval = f"  ({best[name + LOW]:.6g} to {best[name + HIGH]:.6g})" if name + LOW in best else ""
        print(f"{name:<{max(map(len, shown))}}  {value}{interval}")
    print(
        "\nSolve this design before you rely on it. A search is drawn to where the model errs in its favour, so the "
        "truth is outside its intervals more often than elsewhere."
    )
    return 0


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


def _value_of(text: str) -> tuple[str, float]:
    name, values = values_of(text)
    if len(values) > 1:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, got '{text}'")
    return name, values[0]


def _bounds_of(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        low, high = map(float, ends.split(":"))
        if name and low < high:
            return name, (low, high)
    raise argparse.ArgumentTypeError(f"expected NAME=LOW:HIGH, got '{text}'")


def _claimed_table(flags: argparse.Namespace, cases: Path | None) -> AbstractContextManager[None]:
    """Claim the file of ``--output``, if there is one, for a command that reads a model and these ``cases``."""
    from eddyform.run.trained_run import TrainedRun

    if flags.output is None:
        return nullcontext()
    read = [*model_files(flags.model), *data_files(cases, flags.layout)]
    if flags.model.is_dir():  # an export reads no training cases
        for dataset in TrainedRun(flags.model, trust_code=False).recorded_cases():
            read += data_files(dataset.path)
    return claimed_file(flags.output, Inputs(read), "--output", overwrite=flags.overwrite)


def _write_rows(file: Path | None, rows: Sequence[Mapping[str, str | float]]) -> None:
    from eddyform.inference.outputs.quantity_table import as_cells

    if file is not None:
        write_table(file, [list(rows[0]), *(as_cells(list(rows[0]), row) for row in rows)])
