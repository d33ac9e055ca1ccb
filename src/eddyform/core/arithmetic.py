"""Arithmetic and comparisons from a run file, with no way to reach Python itself."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from eddyform.core.errors import suggest

_LARGEST = 10**100
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "exp": math.exp,
    "float": float,
    "floor": math.floor,
    "int": int,
    "len": len,
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": max,
    "min": min,
    "round": lambda number, digits=None: round(float(number), digits),
    "sqrt": math.sqrt,
}


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The names and the functions that an expression may use. ``owner`` is what messages call such an expression."""

    owner: str
    names: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]


_EVAL_WORDS = Vocabulary(owner="${eval:}", names={"pi": math.pi, "inf": math.inf}, functions=_FUNCTIONS)


def evaluate(expression: str, words: Vocabulary = _EVAL_WORDS) -> Any:
    """Return the value of ``expression``. Raises ValueError with a message for the user."""
    if len(expression) > 1000:
        raise ValueError("the expression is longer than 1000 characters. Split it over several vars.")
    try:
        return _value(ast.parse(expression.strip(), mode="eval").body, words)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"'{expression}' is not an arithmetic expression.") from error
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"cannot compute '{expression}': {error}") from error


def _value(node: ast.expr, words: Vocabulary) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.List(elts=items):
            return [_value(item, words) for item in items]
        case ast.Name(id=name) if name in words.names:
            return words.names[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_value(operand, words))
        case ast.BinOp(op=op, left=left, right=right) if type(op) in OPERATORS:
            return _binary(op, _value(left, words), _value(right, words))
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in OPERATORS for op in ops):
            values = [_value(item, words) for item in (left, *rest)]
            return all(OPERATORS[type(op)](values[i], values[i + 1]) for i, op in enumerate(ops))
        case ast.BoolOp(op=op, values=operands):
            for operand in operands:
                result = _value(operand, words)
                if bool(result) == isinstance(op, ast.Or):  # `or` ends at a true operand, `and` at a false one
                    break
            return result
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return _value(body if _value(test, words) else otherwise, words)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in words.functions:
                hint = suggest(name, words.functions)
                raise ValueError(f"{words.owner} does arithmetic only and has no '{name}'. {hint}")
            return words.functions[name](*(_value(argument, words) for argument in arguments))
    raise ValueError(f"{words.owner} does arithmetic only, and '{ast.unparse(node)}' is something else.")


def _binary(op: ast.operator, left: Any, right: Any) -> Any:
    if any(operand is None or isinstance(operand, str | list) for operand in (left, right)):
        raise ValueError(f"{left!r} and {right!r} are not both numbers.")
    if not (isinstance(left, int | float) and isinstance(right, int | float)):  # such as tensors
        return OPERATORS[type(op)](left, right)
    # An integer power is computed exactly, however long that takes, so its size is judged beforehand.
    if isinstance(op, ast.Pow) and abs(left) > 1 and right * math.log10(abs(left)) > 100:
        raise ValueError("the result is too large.")
    result = OPERATORS[type(op)](left, right)
    if isinstance(result, complex) or (isinstance(result, int) and abs(result) > _LARGEST):
        raise ValueError("the result is not a real number of a usable size.")
    return result
