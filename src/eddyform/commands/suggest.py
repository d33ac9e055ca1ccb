"""``eddyform suggest``: its flags, and the table that it prints."""

from collections.abc import Sequence

from eddyform.commands.design_flags import add_table_flags, claimed_table, values_of, write_rows
from eddyform.commands.shared_flags import add_model_flags, model_choice, read_layout, using_a_model
from eddyform.config.flags import FlagParser, count
from eddyform.core.names import user_path


def suggest(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform suggest", "Rank which cases to simulate next, by how much they would teach a model.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a run folder, or the export of a calibrated one")
    add("candidates", type=user_path, metavar="CANDIDATES", help="unsolved cases or surfaces, or a table of designs")
    add("--count", type=count, required=True, metavar="N", help="how many cases to choose")
    add("--set", type=values_of, action="append", default=[], metavar="NAME=VALUES", help="parameter values to try")
    add_table_flags(parser, "the ranking")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    from eddyform.commands.fact_sheet import aligned
    from eddyform.run.designing import suggestions

    with using_a_model(flags), claimed_table(flags, flags.candidates):
        rows = suggestions(model_choice(flags), flags.candidates, layout, dict(flags.set), flags.count)
        write_rows(flags.output, rows)
    cells = [[value if isinstance(value, str) else f"{value:.6g}" for value in row.values()] for row in rows]
    print("\n".join(aligned([list(rows[0]), *cells])))
    return 0
