"""Tracing a graph into one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eddyform.core.errors import UserError
from eddyform.core.optional import import_extra
from eddyform.files.atomic import write_files
from eddyform.onnx.graph import Graph
from eddyform.onnx.operators import FUNCTIONS, OPSET

FORMAT_VERSION = 1

_EXAMPLE_SIZE = 53


def write_onnx(graph: Graph, file: Path, origin: dict[str, Any]) -> list[str]:
    """Returns the names of its outputs."""
    onnx = import_extra("onnx", "onnx", "Exporting to ONNX")
    import_extra("onnxscript", "onnx", "Exporting to ONNX")
    model = _traced(graph)
    model.functions.extend(map(onnx.parser.parse_function, FUNCTIONS))
    model = import_extra("onnx.inliner", "onnx", "Exporting to ONNX").inline_local_functions(model)
    _describe(model, graph)
    notes = {"format_version": FORMAT_VERSION, "origin": origin, "time_step": graph.spec.time_step}
    onnx.helper.set_model_props(model, {"eddyform": json.dumps(notes | {"units": asdict(graph.spec.stated_units)})})
    try:
        write_files({file: lambda stream: stream.write(model.SerializeToString())})
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}. Choose another --output.") from error
    return [value.name for value in model.graph.output]


def _traced(graph: Graph) -> Any:
    sizes: dict[str, int] = {}

    def example(axes: tuple[str | int, ...], dtype: torch.dtype) -> Tensor:
        """Its values do not count. Free sizes differ from each other, or the trace would take them to be equal."""
        shape = [
            sizes.setdefault(each, _EXAMPLE_SIZE + 2 * len(sizes)) if isinstance(each, str) else each for each in axes
        ]
        return torch.zeros(shape, dtype=dtype)

    examples = tuple(example(own.axes, own.dtype) for own in graph.inputs.values())
    free = tuple(
        {place: torch.export.Dim.DYNAMIC for place, axis in enumerate(own.axes) if isinstance(axis, str)}
        for own in graph.inputs.values()
    )
    with torch.no_grad(), _quietly():
        program = torch.export.export(graph.eval(), examples, dynamic_shapes=(free,), strict=False)
        outputs = list(program.call_spec.out_spec.context)  # the keys of what it returns
        exported = torch.onnx.export(
            program, input_names=list(graph.inputs), output_names=outputs, opset_version=OPSET, verbose=False
        )
    assert exported is not None
    return exported.model_proto


def _describe(model: Any, graph: Graph) -> None:
    """Names the free sizes, says what each input is, and drops the trace's notes, which hold this machine's paths."""
    names = {}
    for value in model.graph.input:
        described = graph.inputs[value.name]
        value.doc_string = described.meaning
        for size, axis in zip(value.type.tensor_type.shape.dim, described.axes, strict=True):
            if isinstance(axis, str):
                names[size.dim_param] = axis
                size.dim_param = axis
    for size in (size for value in model.graph.output for size in value.type.tensor_type.shape.dim if size.dim_param):
        size.dim_param = names.get(size.dim_param, size.dim_param)
    model.graph.ClearField("value_info")
    for each in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        each.ClearField("metadata_props")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter tells of its own affairs."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [each.level for each in loggers]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for each in loggers:
                each.setLevel(logging.ERROR)
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
