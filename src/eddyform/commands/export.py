"""``eddyform export``: a run's model as one file."""

from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.shared_flags import add_trust_flag, add_weight_flags
from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError
from eddyform.core.names import user_path
from eddyform.run.logs import RunLog
from eddyform.runfile.own_kinds import find_own_kinds

# Other programs would take a file with one of these endings for their own format.
_OTHER_FORMATS = {".onnx", ".pt", ".pth", ".th", ".ckpt", ".pkl", ".h5", ".hdf5", ".keras", ".npz", ".npy", ".zip"}
_OTHER_FORMATS |= {".pt2", ".ts", ".pb", ".tflite", ".engine", ".gguf", ".fmu", ".json", ".yaml", ".yml"}


def export(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform export", "Write a run's weights, architecture, units and field names to one file.")
    parser.add_argument("run", type=user_path, metavar="RUN", help="a run folder")
    parser.add_argument("--output", "-o", type=user_path, metavar="FILE", help="default: <stage id>.safetensors")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    add_trust_flag(parser)
    add_weight_flags(parser)
    flags = parser.parse_all(arguments)
    from eddyform.inference.predictor import rebuild_model
    from eddyform.run.trained_run import TrainedRun
    from eddyform.store.export_file import write_export

    find_own_kinds()
    with RunLog(0, 1).installed():
        run = TrainedRun(flags.run, flags.trust_code)
        file = flags.output or Path(f"{run.store.stage_id}.safetensors")
        if file.suffix.lower() in _OTHER_FORMATS:
            suggested = file.with_suffix(".safetensors")
            raise UserError(f"an export is a safetensors file, which {file} would hide. Write --output {suggested}")
        if file.exists() and not flags.overwrite:
            raise UserError(f"{file} exists already. Choose another --output, or add --overwrite.")
        model = run.calibrated(flags.checkpoint, flags.ema)
        rebuild_model(model, flags.trust_code)  # nothing is written that would not load
        write_export(file, model)
    which = " ".join(filter(None, (model.origin["checkpoint"], model.origin["average"])))
    print(f"{file}: '{which}' at update {model.origin['update']}, {file.stat().st_size / 1e6:.2f} MB")
    return 0
