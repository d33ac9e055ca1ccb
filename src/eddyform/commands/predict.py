"""``eddyform predict``: its flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.designs import values_of
from eddyform.commands.inputs import data_files, model_files
from eddyform.commands.shared_flags import add_model_flags, model_choice, read_layout, using_a_model
from eddyform.config.flags import FlagParser, count
from eddyform.core.names import user_path
from eddyform.core.process import heap_kept, importing_torch
from eddyform.files.destinations import Inputs

_FORMATS = ("pvd", "npz", "gif", "openfoam")


def _formats(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(_FORMATS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(_FORMATS)}, got '{text}'")
    return list(dict.fromkeys(names))


def predict(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform predict", "Predict from initial states or new geometries, in physical units.")
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from eddyform export, or a run folder")
    add("input", type=user_path, metavar="INPUT", help="one case or a folder of them, in any format")
    add("--steps", type=count, metavar="N", help="time steps to predict (default: as many as the training cases have)")
    add("--out", type=user_path, default=Path("predictions"), metavar="DIR", help="default: predictions")
    add("--format", type=_formats, default=[], metavar=",".join(_FORMATS), help="default: pvd, or none in a sweep")
    add("--overwrite", action="store_true", help="replace earlier predictions")
    add("--case", action="append", metavar="NAME", help="only this case of INPUT; may be repeated")
    add("--frame", type=int, metavar="K", help="the frame to start from; -1 is the last (default: the first)")
    help = "set a parameter. Several values, as 20,30 or FIRST:LAST:STEP, make a sweep"
    add("--set", type=values_of, action="append", default=[], metavar="NAME=VALUES", help=help)
    add("--designs", type=user_path, metavar="FILE", help="sweep over this table, which has a column per parameter")
    help = "also write how this quantity changes when the walls move; may be repeated"
    add("--sensitivity", action="append", default=[], metavar="COLUMN", help=help)
    add("--queries", type=user_path, metavar="FILE", help="predict at these points: a mesh, a table or a .npy array")
    parser.add_switch("latent", "encode once, and step in the latent state (default: as the model was trained)")
    add("--members", type=count, metavar="N", help="ensemble members to draw; their mean and spread are written")
    add_model_flags(parser)
    flags = parser.parse_all(arguments)

    layout = read_layout(flags.layout)
    values = dict(flags.set)
    is_sweep = flags.designs is not None or any(len(numbers) > 1 for numbers in values.values())
    single_design_flags = {
        "--queries": flags.queries,
        "--sensitivity": flags.sensitivity,
        "--format openfoam": "openfoam" in flags.format,
    }
    for name, value in single_design_flags.items():
        if is_sweep and value:
            parser.error(f"{name} is for one design, and this is a sweep")
    with importing_torch():
        from eddyform.designs.sweep import Sweep
        from eddyform.designs.table import Design, combined, read_designs
        from eddyform.inference.inputs.cases import InputCases
        from eddyform.inference.job import Job
        from eddyform.inference.outputs.destination import Destination

    read = [*model_files(flags.model), *data_files(flags.input, flags.layout), flags.designs, flags.queries]
    destination = Destination(flags.out, Inputs(filter(None, read)), overwrite=flags.overwrite)
    with using_a_model(flags), heap_kept(True):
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
