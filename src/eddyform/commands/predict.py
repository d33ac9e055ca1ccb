"""``eddyform predict``: its flags."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.shared_flags import add_layout_flag, add_trust_flag, add_weight_flags, parse_layout, read_layout
from eddyform.config.flags import FlagParser, count
from eddyform.core.errors import UserError
from eddyform.core.heap import heap_kept
from eddyform.core.names import user_path
from eddyform.run.logs import RunLog
from eddyform.runfile.own_kinds import find_own_kinds

_FORMATS = ("pvd", "npz", "gif")


def _formats(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(_FORMATS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(_FORMATS)}, got '{text}'")
    return list(dict.fromkeys(names))


def _setting(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name and math.isfinite(float(value)):
            return name, float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, got '{text}'")


def _parser() -> FlagParser:
    parser = FlagParser("eddyform predict", "Predict from initial states or new geometries, in physical units.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from eddyform export, or a run folder")
    add("input", type=user_path, metavar="INPUT", help="one case or a folder of them, in any format")
    add("--steps", type=count, metavar="N", help="how far to roll out (default: as far as the training cases go)")
    add("--out", type=user_path, default=Path("predictions"), metavar="DIR", help="default: predictions")
    add("--format", type=_formats, default=["pvd"], metavar="pvd,npz,gif", help="one or several (default: pvd)")
    add("--overwrite", action="store_true", help="replace earlier predictions")
    add("--case", action="append", metavar="NAME", help="only this case of INPUT; may be repeated")
    add("--frame", type=int, metavar="K", help="the frame to start from; -1 is the last (default: the first)")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="a case parameter")
    add("--queries", type=user_path, metavar="FILE", help="predict at these points: a mesh, a table or a .npy array")
    parser.add_switch("latent", "encode once, and roll out in the model's state (default: if it was trained so)")
    add("--members", type=count, metavar="N", help="of an ensemble: write their mean, and each field's spread")
    add("--device", metavar="NAME", help="cpu or cuda:0 (default: a GPU if there is one)")
    add_layout_flag(parser)
    add_trust_flag(parser)
    add_weight_flags(parser)
    return parser


def predict(arguments: Sequence[str]) -> int:
    flags = _parser().parse_all(arguments)
    layout = read_layout(flags.layout)
    from eddyform.inference.job import Job
    from eddyform.inference.predictor import Predictor
    from eddyform.run.trained_run import open_model
    from eddyform.sources.packing import lies_in_source

    if lies_in_source(flags.out, flags.input):
        raise UserError(f"{flags.out} is inside {flags.input}, which is never written to. Choose another --out.")
    find_own_kinds()
    with RunLog(0, 1).installed(), heap_kept(True):
        export = open_model(flags.model, flags.checkpoint, flags.ema, flags.trust_code)
        job = Job(
            predictor=Predictor(export, flags.device, flags.trust_code),
            path=flags.input,
            layout=layout,
            training_layout=parse_layout(export.layout, str(flags.model)) if export.layout else None,
            cases=flags.case,
            frame=flags.frame,
            steps=flags.steps,
            parameters=dict(flags.set),
            queries=flags.queries,
            latent=flags.latent,
            members=flags.members,
        )
        for file in job.run(flags.out, flags.format, flags.overwrite):
            print(file, flush=True)
    return 0
