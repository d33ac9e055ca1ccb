"""``eddyform predict``: its flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.design_flags import values_of
from eddyform.commands.inputs import data_files, model_files
from eddyform.commands.shared_flags import add_model_flags, model_choice, read_layout
from eddyform.config.flags import FlagParser, count
from eddyform.core.heap import heap_kept
from eddyform.core.names import user_path
from eddyform.files.destinations import Inputs
from eddyform.run.logs import RunLog
from eddyform.run.startup import importing_torch
from eddyform.runfile.own_kinds import own_kinds

_FORMATS = ("pvd", "npz", "gif", "openfoam")


def _formats(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(_FORMATS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(_FORMATS)}, got '{text}'")
    return list(dict.fromkeys(names))


def _parser() -> FlagParser:
    parser = FlagParser("eddyform predict", "Predict from initial states or new geometries, in physical units.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from eddyform export, or a run folder")
    add("input", type=user_path, metavar="INPUT", help="one case or a folder of them, in any format")
    add("--steps", type=count, metavar="N", help="how far to roll out (default: as far as the training cases go)")
    add("--out", type=user_path, default=Path("predictions"), metavar="DIR", help="default: predictions")
    add("--format", type=_formats, default=[], metavar=",".join(_FORMATS), help="default: pvd; in a sweep, none")
    add("--overwrite", action="store_true", help="replace earlier predictions")
    add("--case", action="append", metavar="NAME", help="only this case of INPUT; may be repeated")
    add("--frame", type=int, metavar="K", help="the frame to start from; -1 is the last (default: the first)")
    help = "a case parameter. Several values make a sweep: 20,30 or FIRST:LAST:STEP"
    add("--set", type=values_of, action="append", default=[], metavar="NAME=VALUES", help=help)
    add(
        "--designs",
        type=user_path,
        metavar="FILE",
        help="a sweep over this table, which has a column for each parameter",
    )
    help = "also write how this quantity changes when the walls move; may be repeated"
    add("--sensitivity", action="append", default=[], metavar="COLUMN", help=help)
    add("--queries", type=user_path, metavar="FILE", help="predict at these points: a mesh, a table or a .npy array")
    parser.add_switch("latent", "encode once, and roll out in the model's state (default: if it was trained so)")
    add("--members", type=count, metavar="N", help="of an ensemble: write their mean, and each field's spread")
    add_model_flags(parser)
    return parser


def predict(arguments: Sequence[str]) -> int:
    parser = _parser()
    flags = parser.parse_all(arguments)
    layout, values = read_layout(flags.layout), dict(flags.set)
    is_sweep = flags.designs is not None or any(len(own) > 1 for own in values.values())
    of_one_design = {
        "--queries": flags.queries,
        "--sensitivity": flags.sensitivity,
        "--format openfoam": "openfoam" in flags.format,
    }
    if is_sweep and (given := [name for name, value in of_one_design.items() if value]):
        parser.error(f"{given[0]} is for one design, and this is a sweep")
    with importing_torch():
        from eddyform.designs.sweep import Sweep
        from eddyform.designs.table import Design, combined, read_designs
        from eddyform.inference.inputs.cases import InputCases
        from eddyform.inference.job import Job
        from eddyform.inference.outputs.destination import Destination

    read = [*model_files(flags.model), *data_files(flags.input, flags.layout), flags.designs, flags.queries]
    destination = Destination(flags.out, Inputs(filter(None, read)), overwrite=flags.overwrite)
    with RunLog(0, 1).installed(), own_kinds(trusted=flags.trust_code), heap_kept(True):
        predictor = model_choice(flags).open()
        designs = combined(read_designs(flags.designs, predictor) if flags.designs else [Design()], values)
        inputs = InputCases(
            predictor=predictor,
            path=flags.input,
            layout=layout,
            chosen=flags.case,
            frame=flags.frame,
            parameters=designs[0].parameters,
        )
        job = Job(
            inputs=inputs,
            steps=flags.steps,
            queries=flags.queries,
            latent=flags.latent,
            members=flags.members,
            sensitivities=flags.sensitivity,
        )
        if is_sweep:
            files = Sweep(job=job, designs=designs).run(destination, flags.format)
        else:
            files = job.run(destination, flags.format or ["pvd"])
        for file in files:
            print(file, flush=True)
    return 0
