"""``eddyform convert`` and ``eddyform preprocess``, which rewrite simulations in a form that is quick to read."""

import os
import shlex
import sys
from collections.abc import Sequence

from eddyform.commands.inputs import data_files
from eddyform.commands.shared_flags import add_layout_flag, add_workers_flag, positive, read_layout
from eddyform.config.flags import FlagParser
from eddyform.core.errors import DataError
from eddyform.core.names import user_path
from eddyform.core.optional import import_pyvista
from eddyform.core.parallel import run_jobs
from eddyform.files.destinations import Inputs, claimed_folder
from eddyform.run.logs import RunLog
from eddyform.upt.car_preprocessing import MESH_FILE, PRESSURE_FILE, RESOLUTIONS, CarPreprocessor, find_cars


def convert(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform convert", "Pack simulations for fast reading. Run it again to resume or update.")
    parser.add_argument("path", type=user_path, metavar="PATH", help="a file or folder of simulations")
    parser.add_argument("out", type=user_path, metavar="OUT", help="a new folder, or an earlier pack of PATH")
    add_layout_flag(parser)
    add_workers_flag(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    from eddyform.sources.opening import how_read, open_source
    from eddyform.sources.packing import Packer, check_target

    inputs = Inputs(data_files(flags.path))
    inputs.check_apart(flags.out, "OUT")
    check_target(flags.path, flags.out)
    # The pack records this command in a form that works from any folder.
    command = ["eddyform", "convert", str(flags.path.absolute()), str(flags.out.absolute())]
    if flags.layout is not None:
        file = user_path(flags.layout)
        command += ["--layout", str(file.absolute()) if os.path.isfile(file) else flags.layout]
    with RunLog(0, 1).installed():
        source = open_source(flags.path, layout)
        packer = Packer(source, flags.path, flags.out, shlex.join(command), how_read(flags.path, layout))
        with claimed_folder(flags.out, inputs, "OUT"):
            check_target(flags.path, flags.out)  # another command may have finished meanwhile
            missing = packer.begin()
            run_jobs("packing", packer, missing, flags.workers)
            dropped = packer.finish()
    gone = f", {dropped} dropped because the source no longer has them" if dropped else ""
    kept = len(source.cases) - len(missing)
    print(f"{flags.out}: {len(source.cases)} cases ({len(missing)} packed, {kept} kept{gone})")
    return 0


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
