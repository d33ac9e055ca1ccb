"""``eddyform generate``: flows past obstacles, solved by OpenFOAM."""

import os
from collections.abc import Sequence

from eddyform.commands.parallel import add_workers_flag, positive, run_jobs
from eddyform.config.flags import FlagParser, count
from eddyform.core.errors import UserError
from eddyform.core.names import user_path


def _parser() -> FlagParser:
    parser = FlagParser("eddyform generate", "Solve 2D flows past obstacles with OpenFOAM. Finished cases are kept.")
    add = parser.add_argument
    add("folder", type=user_path, metavar="DIR", help="gets a folder case_<seed> for each case")
    add("--cases", type=positive, required=True, metavar="N", help="how many seeds")
    add("--first_seed", type=count, default=0, metavar="SEED", help="default: 0")
    add("--frames", type=positive, default=40, metavar="N", help="times to write, 2.5 s apart (default: 40)")
    add("--coarse", action="store_true", help="a fifth of the cells: quick, for trying things out")
    add("--format", choices=["openfoam", "upt"], default="openfoam", help="OpenFOAM's cases (default) or UPT's layout")
    add_workers_flag(parser)
    return parser


def generate(arguments: Sequence[str]) -> int:
    flags = _parser().parse_all(arguments)
    from eddyform.core.drafts import claimed
    from eddyform.generation.series import Series

    series = Series(folder=flags.folder.absolute(), frames=flags.frames, coarse=flags.coarse, format=flags.format)
    cases = [f"case_{flags.first_seed + number}" for number in range(flags.cases)]
    if not all((flags.folder / case).is_dir() for case in cases):
        _check_tools(needs_reader=flags.format == "upt")
    with claimed(flags.folder):
        series.begin()
        owed = [case for case in cases if not (flags.folder / case).is_dir()]
        run_jobs("solving", series, owed, flags.workers, isolated=True)
    print(f"{flags.folder}: {len(cases)} cases ({len(owed)} new, {len(cases) - len(owed)} kept)")
    return 0


def _check_tools(*, needs_reader: bool) -> None:
    """Everything that is missing is named at once."""
    from eddyform.core.optional import import_pyvista
    from eddyform.generation.scene import import_gmsh
    from eddyform.generation.solver import openfoam_environment

    checks = [lambda: openfoam_environment(os.environ), import_gmsh]
    if needs_reader:
        checks.append(lambda: import_pyvista("Writing UPT's layout"))
    missing = []
    for check in checks:
        try:
            check()
        except UserError as error:
            missing.append(str(error))
    if missing:
        raise UserError("\n".join(missing))
