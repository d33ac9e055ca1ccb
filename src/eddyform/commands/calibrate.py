"""``eddyform calibrate``: its flags, and the table that it prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from eddyform.commands.shared_flags import add_model_flags, read_layout
from eddyform.config.flags import FlagParser, count
from eddyform.core.names import user_path
from eddyform.run.logs import RunLog
from eddyform.runfile.own_kinds import own_kinds


def _parser() -> FlagParser:
    parser = FlagParser(
        "eddyform calibrate", "Fit intervals on the cases that a run held out, and learn what is novel."
    )
    add = parser.add_argument
    add("runs", nargs="+", type=user_path, metavar="RUN", help="a run folder; several seeds make an ensemble")
    add("--level", type=float, default=0.9, metavar="SHARE", help="how often an interval is to hold (default: 0.9)")
    add(
        "--data",
        type=user_path,
        action="append",
        default=[],
        metavar="PATH",
        help="further solved cases that it was not trained on",
    )
    add("--members", type=count, metavar="N", help="of a model with noise_dim (default: 8)")
    add_model_flags(parser)
    return parser


def calibrate(arguments: Sequence[str]) -> int:
    parser = _parser()
    flags = parser.parse_all(arguments)
    if flags.layout and not flags.data:
        parser.error("--layout describes --data, which is not given")
    flags.layout = read_layout(flags.layout)
    from eddyform.run.calibrating import Calibrating

    with RunLog(0, 1).installed(), own_kinds(trusted=flags.trust_code):
        print_coverage(Calibrating(**vars(flags)).run())
    print(f"predict and export now give intervals for {flags.runs[0]}. See {flags.runs[0] / 'report.html'}")
    return 0


def print_coverage(found: Mapping[str, Any]) -> None:
    from eddyform.quantities.declared import MAIN_COLUMNS
    from eddyform.report.coverage import coverage_sentences

    rows = {name: found["quantities"][name] for name in found[MAIN_COLUMNS]} | found["fields"]
    width = max(map(len, rows), default=0)
    print(f"{'':<{width}}  {'holds':>6}  {'mean width':>11}  {'mean error':>11}")
    for name, own in rows.items():
        print(f"{name:<{width}}  {own['coverage']:>6.0%}  {own['mean_width']:>11.4g}  {own['mean_error']:>11.4g}")
    print(*coverage_sentences(found), sep="\n")
