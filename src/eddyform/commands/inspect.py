"""``eddyform inspect``: what a file or folder of simulations holds, and what is wrong with it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.shared_flags import add_layout_flag, read_layout
from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError
from eddyform.core.names import user_path
from eddyform.run.logs import RunLog


def _parser() -> FlagParser:
    parser = FlagParser("eddyform inspect", "Read all of the data and describe it. Problems give the exit status 1.")
    parser.add_argument("path", type=user_path, metavar="PATH", help="a file or folder of simulations")
    add_layout_flag(parser)
    parser.add_argument("--picture", type=user_path, metavar="FILE", help="a PNG file (default: inspect_<name>.png)")
    return parser


def inspect(arguments: Sequence[str]) -> int:
    parser = _parser()
    flags = parser.parse_all(arguments)
    if flags.picture and flags.picture.suffix.lower() != ".png":
        parser.error(f"argument --picture: '{flags.picture}' must end in .png")
    layout = read_layout(flags.layout)
    from eddyform.commands.findings import examine_particles, examine_source
    from eddyform.sources.opening import detect_format, open_source
    from eddyform.sources.packing import lies_in_source

    if flags.picture and lies_in_source(flags.picture, flags.path):
        raise UserError(f"{flags.picture} is inside {flags.path}, which is never written to. Choose another --picture.")
    with RunLog(0, 1).installed():
        if (kind := detect_format(flags.path, layout)) == "lagrangebench":
            findings = examine_particles(flags.path)
        else:
            findings = examine_source(open_source(flags.path, layout), kind)
        print("\n".join([*findings.lines, *_listed("warning", findings.warnings)]))
        print("\n".join(_listed("problem", findings.problems) or ["", "no problems"]), flush=True)
        if findings.draw is not None:
            file = flags.picture or Path(f"inspect_{Path(os.path.abspath(flags.path)).stem}.png")
            if not flags.picture and (lies_in_source(file, flags.path) or not os.access(".", os.W_OK)):
                file = Path(tempfile.mkdtemp(prefix="eddyform_")) / file
            picture = findings.draw()
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                picture.save(file)
            except OSError as error:
                raise UserError(f"cannot write {file}: {error.strerror}. Choose another --picture.") from error
            print(f"picture: {file}")
    return 1 if findings.problems else 0


def _listed(noun: str, messages: Sequence[str]) -> list[str]:
    head = f"{len(messages)} {noun if len(messages) == 1 else noun + 's'}"
    return ["", head, *(f"  {message}" for message in messages)] if messages else []
