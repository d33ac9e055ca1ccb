"""``eddyform preprocess``: the raw ShapeNet-Car download in the layout that the dataset reads."""

import sys
from collections.abc import Sequence

from eddyform.commands.shared_flags import add_workers_flag, positive
from eddyform.config.flags import FlagParser
from eddyform.core.errors import DataError
from eddyform.core.names import user_path
from eddyform.core.optional import import_pyvista
from eddyform.core.parallel import run_jobs
from eddyform.files.destinations import Inputs, claimed_folder
from eddyform.upt.car_preprocessing import MESH_FILE, PRESSURE_FILE, RESOLUTIONS, CarPreprocessor, find_cars


def preprocess(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform preprocess", "Prepare the raw ShapeNet-Car download. Finished cars are kept.")
    add = parser.add_argument
    add("raw", type=user_path, metavar="RAW", help="mlcfd_data/training_data, or a folder above it")
    add("out", type=user_path, metavar="OUT", help="where to write preprocessed/param<n>/<id>/")
    sizes = f"the sizes of the signed distance grids, if any (default: {' '.join(map(str, RESOLUTIONS))})"
    add("--resolutions", type=positive, nargs="*", default=RESOLUTIONS, metavar="R", help=sizes)
    add_workers_flag(parser)
    flags = parser.parse_all(arguments)

    if 1 in flags.resolutions:
        parser.error("argument --resolutions: a grid needs at least 2 points along each axis")
    raw, cars = find_cars(flags.raw)
    target = flags.out / "preprocessed"
    inputs = Inputs([raw])
    inputs.check_apart(target, "OUT")
    import_pyvista("Reading the cars")
    work = CarPreprocessor(raw, flags.out, sorted(set(flags.resolutions)))
    complete = []
    for car in cars:
        if lacking := work.lacking(car):
            print(f"warning: skipping {raw / car}, which lacks {' and '.join(lacking)}", file=sys.stderr)
        else:
            complete.append(car)
    if not complete:
        raise DataError(f"no car in {raw} has both {MESH_FILE} and {PRESSURE_FILE}. Give the raw download as RAW.")
    with claimed_folder(flags.out, inputs, "OUT"):
        missing = [car for car in complete if not work.is_done(car)]
        run_jobs("preprocessing", work, missing, flags.workers)
    kept, skipped = len(complete) - len(missing), len(cars) - len(complete)
    print(f"{target}: {len(complete)} cars ({len(missing)} new, {kept} kept, {skipped} skipped)")
    return 0
