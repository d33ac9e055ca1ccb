"""``eddyform optimize``: its flags, and the design that it prints."""

from collections.abc import Sequence

from eddyform.commands.design_flags import add_table_flags, bounds_of, claimed_table, value_of, write_rows
from eddyform.commands.shared_flags import add_model_flags, model_choice, read_layout, using_a_model
from eddyform.config.flags import FlagParser
from eddyform.core.names import user_path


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
    add("--bounds", type=bounds_of, action="append", default=[], metavar="NAME=LOW:HIGH", help=help)
    add("--set", type=value_of, action="append", default=[], metavar="NAME=VALUE", help="hold a parameter fixed")
    add("--integer", action="append", default=[], metavar="NAME", help="a parameter that takes whole numbers only")
    add_table_flags(parser, "the design")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    from eddyform.cases.frames import HIGH, LOW
    from eddyform.run.designing import optimum

    with using_a_model(flags), claimed_table(flags, flags.input):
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
        write_rows(flags.output, [best])
    ends = {name + end for name in best for end in (LOW, HIGH)}
    asked = " ".join([flags.minimize or flags.maximize, *flags.constraint])
    shown = [name for name in best if name not in ends and (name not in hidden or name in asked)]
    for name in shown:
        value = best[name] if isinstance(best[name], str) else f"{best[name]:.6g}"
        interval = f"  ({best[name + LOW]:.6g} to {best[name + HIGH]:.6g})" if name + LOW in best else ""
        print(f"{name:<{max(map(len, shown))}}  {value}{interval}")
    return 0
