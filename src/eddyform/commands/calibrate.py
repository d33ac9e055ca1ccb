"""``eddyform calibrate``: its flags, and the table that it prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from eddyform.commands.shared_flags import add_model_flags, read_layout, using_a_model
from eddyform.config.flags import FlagParser, count
from eddyform.core.names import user_path


def calibrate(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform calibrate", "Fit prediction intervals and a check for unfamiliar cases.")
    add = parser.add_argument
    add("runs", nargs="+", type=user_path, metavar="RUN", help="a run folder; several runs make an ensemble")
    add("--level", type=float, default=0.9, metavar="SHARE", help="the coverage of an interval (default: 0.9)")
    help = "solved cases to use besides those that the run held out; may be repeated"
    add("--data", type=user_path, action="append", default=[], metavar="PATH", help=help)
    add("--members", type=count, metavar="N", help="ensemble members to draw from a model with noise_dim (default: 8)")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    if flags.layout and not flags.data:
        parser.error("--layout describes --data, which is not given")
    flags.layout = read_layout(flags.layout)
    from eddyform.run.calibrating import Calibrating

    with using_a_model(flags):
        print_coverage(Calibrating(**vars(flags)).run())
    print(f"predict and export now give intervals for {flags.runs[0]}. See {flags.runs[0] / 'report.html'}")
    return 0


def print_coverage(coverage: Mapping[str, Any]) -> None:
    from eddyform.quantities.declared import MAIN_COLUMNS
    from eddyform.report.coverage import coverage_sentences

    rows = {name: coverage["quantities"][name] for name in coverage[MAIN_COLUMNS]} | coverage["fields"]
    width = max(map(len, rows), default=0)
    print(f"{'':<{width}}  {'holds':>6}  {'mean width':>11}  {'mean error':>11}")
    for name, row in rows.items():
        print(f"{name:<{width}}  {row['coverage']:>6.0%}  {row['mean_width']:>11.4g}  {row['mean_error']:>11.4g}")
    print(*coverage_sentences(coverage), sep="\n")
