"""Catching what VTK and the libraries within it print instead of raising."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def vtk_complaints() -> Iterator[list[str]]:
    """Yield a list that gets VTK's messages when the block ends. Each begins with ``error`` or ``warning``."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    window, previous = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    verbosity = vtkLogger.GetCurrentVerbosityCutoff()
    vtkOutputWindow.SetInstance(window)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    complaints: list[str] = []
    try:
        yield complaints
    finally:
        vtkOutputWindow.SetInstance(previous)
        vtkLogger.SetStderrVerbosity(verbosity)
        output = window.GetOutput()  # bytes, if a message quotes a damaged file
        output = output.decode(errors="ignore") if isinstance(output, bytes) else output
        for kind, text in re.findall(r"(ERROR|Warning): In [^\n]*\n(.*?)(?:\n\n|\Z)", output, re.DOTALL):
            complaints.append(f"{kind.lower()}: {' '.join(re.sub(r'^vtk.*?[)]: ', '', text).split())[:400]}")


@contextmanager
def printed_lines() -> Iterator[list[str]]:
    """Yield a list that gets, when the block ends, what compiled code has written to standard output and error."""
    lines: list[str] = []
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as file:
        try:
            for descriptor in originals:
                os.dup2(file.fileno(), descriptor)
            yield lines
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            file.seek(0)
            lines += file.read(2**16).decode(errors="ignore").splitlines()
