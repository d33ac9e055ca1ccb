"""``eddyform convert``: writes simulations of any format as a pack."""

import os
import shlex
from collections.abc import Sequence

from eddyform.commands.inputs import data_files
from eddyform.commands.shared_flags import add_layout_flag, add_workers_flag, read_layout
from eddyform.config.flags import FlagParser
from eddyform.core.names import user_path
from eddyform.core.parallel import run_jobs
from eddyform.files.destinations import Inputs, claimed_folder
from eddyform.run.logs import RunLog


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
