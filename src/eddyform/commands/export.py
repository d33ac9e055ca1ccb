"""``eddyform export``: a run's model as one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eddyform.commands.inputs import model_files
from eddyform.commands.shared_flags import add_output_flags, add_weight_flags, using_a_model
from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError
from eddyform.core.names import as_file_name, user_path
from eddyform.files.destinations import Inputs, claimed_file

if TYPE_CHECKING:
    from eddyform.store.export_file import Export

_ONNX = "onnx"
_FORMATS = ("safetensors", _ONNX)
# Other programs would take a file with one of these endings for their own format.
_OTHER_FORMATS = {".pt", ".pth", ".th", ".ckpt", ".pkl", ".h5", ".hdf5", ".keras", ".npz", ".npy", ".zip"}
_OTHER_FORMATS |= {".pt2", ".ts", ".pb", ".tflite", ".engine", ".gguf", ".fmu", ".json", ".yaml", ".yml"}


def export(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform export", "Write a run's weights, architecture, units and field names to one file.")
    add = parser.add_argument
    add("run", type=user_path, metavar="RUN", help="a run folder. For ONNX, an earlier export works too")
    add("--format", choices=_FORMATS, help="onnx runs without Python (default: by --output, else safetensors)")
    add_output_flags(parser, "default: <stage id>.<format>")
    add_weight_flags(parser)
    flags = parser.parse_all(arguments)

    ending = flags.output.suffix.lower() if flags.output else ""
    format = flags.format or (_ONNX if ending == f".{_ONNX}" else _FORMATS[0])
    if ending in {*_OTHER_FORMATS, *(f".{name}" for name in _FORMATS)} - {f".{format}"}:
        suggested = flags.output.with_suffix(f".{format}")
        raise UserError(f"an export is a {format} file, which {flags.output} would hide. Write --output {suggested}")
    from eddyform.inference.predictor import rebuild_model
    from eddyform.run.trained_run import TrainedRun, open_model
    from eddyform.store.export_file import write_export

    with using_a_model(flags):
        if format == _ONNX:
            model = open_model(flags.run, flags.checkpoint, flags.ema, flags.trust_code)
        else:
            model = TrainedRun(flags.run, flags.trust_code).calibrated(flags.checkpoint, flags.ema)
        file = flags.output or Path(as_file_name(f"{model.origin['run']}.{format}"))
        with claimed_file(file, Inputs(model_files(flags.run)), "--output", overwrite=flags.overwrite):
            if format == _ONNX:
                _write_graph(file, model, flags.trust_code)
            else:
                rebuild_model(model, flags.trust_code)  # nothing is written that would not load
                write_export(file, model)
    which = " ".join(filter(None, (model.origin["checkpoint"], model.origin["average"])))
    print(f"{file}: '{which}' at update {model.origin['update']}, {file.stat().st_size / 1e6:.2f} MB")
    return 0


def _write_graph(file: Path, model: "Export", trust_code: bool) -> None:
    from eddyform.inference.predictor import Predictor
    from eddyform.onnx.choosing import graph_of
    from eddyform.onnx.writing import write_onnx

    graph = graph_of(Predictor(model, "cpu", trust_code))
    outputs = write_onnx(graph, file, model.origin)
    for name, tensor in graph.inputs.items():
        shape = f"{str(tensor.dtype).removeprefix('torch.')} [{', '.join(map(str, tensor.axes))}]"
        print(f"input {name}, {shape}: {tensor.meaning}")
    print(f"outputs: {', '.join(outputs)}")
