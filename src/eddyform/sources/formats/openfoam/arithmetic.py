"""The arithmetic of ``#eval`` and ``#calc``. An expression is parsed and computed here, and never run as code."""

import ast
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eddyform.core.arithmetic import OPERATORS

_MOST_CHARACTERS = 10_000
_CONSTANTS = {"pi": math.pi, "M_PI": math.pi, "twoPi": math.tau, "piByTwo": math.pi / 2, "true": 1, "false": 0}
_SAME_IN_PYTHON = "sin cos tan asin acos atan atan2 sinh cosh tanh exp log log10 sqrt cbrt pow hypot fabs"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _SAME_IN_PYTHON.split()},
    "pi": lambda: math.pi,
    "degToRad": lambda angle=1: math.radians(angle),
    "radToDeg": lambda angle=1: math.degrees(angle),
    "floor": lambda value: float(math.floor(value)),
    "ceil": lambda value: float(math.ceil(value)),
    "sqr": lambda value: math.pow(value, 2),
    "pow3": lambda value: math.pow(value, 3),
    "pow4": lambda value: math.pow(value, 4),
    "mag": lambda value: float(np.linalg.norm(value)),
    "magSqr": lambda value: float(np.dot(value, value)),
    "min": lambda first, second: np.minimum(first, second)[()],
    "max": lambda first, second: np.maximum(first, second)[()],
    "scalar": float,
    "vector": lambda x, y, z: np.array([float(x), float(y), float(z)]),
}
# OpenFOAM has no **, and its % is not Python's.
_SIGNS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub, ast.UAdd, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def evaluate(expression: str, *, is_cpp: bool) -> list[float]:
    """Return the number, or the three of a vector, that ``expression`` gives. Raise ValueError with the cause.

    ``#calc`` is compiled as C++, in which one whole number divided by another is a whole number.
    """
    if len(expression) > _MOST_CHARACTERS:
        raise ValueError(f"it is longer than {_MOST_CHARACTERS} characters")
    text = re.sub(r"//[^\n]*|/\*.*?\*/|\b(\w+::)+|\\\n", " ", expression, flags=re.DOTALL)
    try:
        with np.errstate(all="raise"):
            value = _compute(ast.parse(" ".join(text.split()), mode="eval").body, is_cpp)
        return [float(component) for component in np.atleast_1d(value)]
    except (SyntaxError, TypeError, RecursionError, IndexError):
        raise ValueError("it is not plain arithmetic") from None
    except ArithmeticError as error:
        raise ValueError(str(error)) from None


def _compute(node: ast.expr, is_cpp: bool) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number if is_cpp else float(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=sign, operand=operand) if isinstance(sign, _SIGNS):
            return OPERATORS[type(sign)](_compute(operand, is_cpp))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if isinstance(sign, _SIGNS):
            return _combine(sign, _compute(left, is_cpp), _compute(right, is_cpp))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_compute(argument, is_cpp) for argument in arguments))
        case ast.Call(func=ast.Attribute(value=vector, attr="x" | "y" | "z" as axis), args=[]):
            return _compute(vector, is_cpp)["xyz".index(axis)]
    raise ValueError(f"{ast.unparse(node)[:60]} is not among the arithmetic that can be read")


def _combine(sign: ast.AST, left: Any, right: Any) -> Any:
    if np.ndim(left) and np.ndim(right) and not isinstance(sign, ast.Add | ast.Sub):
        raise ValueError("vectors can only be added and subtracted")
    value = OPERATORS[type(sign)](left, right)
    are_whole = all(isinstance(operand, int | np.integer) for operand in (left, right))
    return math.trunc(value) if are_whole and isinstance(sign, ast.Div) else value
