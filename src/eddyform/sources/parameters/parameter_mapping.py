"""Reading ``parameters.json`` and ``parameters.yaml``, by the rules of a run file."""

import math
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import ConfigError, DataError, Problem
from eddyform.files.yaml_reading import YamlNode, parse_nodes, read_text
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce
from eddyform.sources.parameters.case_rows import is_running_number, refuse_a_number_with_unit


def read_mapping(file: Path, layout: Layout, warn: WarnOnce) -> dict[str, np.ndarray]:
    """Read the numbers and lists of numbers in a file. A running number is left out unless the layout names it."""
    numbers, named = {}, keys_of(layout.parameters)
    for key, node in _entries(file).items():
        name, value = unicodedata.normalize("NFC", str(key)), node.plain()
        if value is None and name[:1].isdigit():
            raise DataError(f"{node.location}: {name} stands alone, as after a decimal comma. Write a decimal point.")
        try:
            values = np.array([_number(file, name, item) for item in (value if isinstance(value, list) else [value])])
        except (TypeError, ValueError):
            refuse_a_number_with_unit(file, name, value, layout)
            warn.skipped(file, [name], f"'{value[:40]}' is not a number" if _has_digit(value) else "not a number")
            continue
        if name not in named and is_running_number(name, values):
            warn.skipped(file, [name], "taken for a running number; layout.parameters can name it")
        else:
            numbers[name] = values
    return numbers


def _entries(file: Path) -> dict[Any, YamlNode]:
    problems: list[Problem] = []
    try:
        # JSON is YAML, but for the tabs that may indent it.
        root = parse_nodes(read_text(file).expandtabs(2), str(file), problems, YamlNode, numbered=True)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise DataError(str(problems[0]).replace("the configuration file", "it").replace("the configuration", "it"))
    if not isinstance(root.value, dict):
        raise DataError(f'{file} must map names to numbers, as in {{"velocity": 0.5}}.')
    return root.value


def _number(file: Path, name: str, value: Any) -> float:
    """Convert a value. What YAML leaves as text is decimal here, so that 010 is 10."""
    number = float(value.lower().replace(".nan", "nan").replace("\u2212", "-") if isinstance(value, str) else value)
    if math.isinf(number) and _has_digit(value):
        raise DataError(f"{file}: {name} is beyond 1.8e308, the largest number. Correct it.")
    return number


def _has_digit(value: Any) -> bool:
    return isinstance(value, str) and any(map(str.isdigit, value))
