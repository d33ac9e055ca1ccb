"""What the macros and calculations within one entry stand for."""

import re
from collections import deque

from eddyform.sources.formats.openfoam.arithmetic import evaluate
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable
from eddyform.sources.formats.openfoam.tokens import Token

_MOST_TOKENS = 10**7
# Within an expression, a slash before a number or another macro divides.
_MACRO_IN_EXPRESSION = re.compile(
    r"\$(?:<\w+>)?(?:\{((?:[^{}]|\{[^{}]*\})*)\}|\[(?:\(\w+\))?\s*([^\]]*)\]"
    r"|([:^!]?(?:\.\./)*[\w.]+(?:/[A-Za-z_][\w.]*+(?!\(|::))*))"
)


def expanded(tokens: list[Token], scope: Dictionary) -> list[Token]:
    """Return the value of an entry of ``scope`` with its macros expanded. Raise Unexpandable."""
    waiting = deque(tokens)
    result: list[Token] = []
    while waiting:
        result += _next_value(waiting, scope)
        if len(result) > _MOST_TOKENS:
            raise Unexpandable(f"an entry grows to more than {_MOST_TOKENS} words")
    return result


def referred_to(macro: str, scope: Dictionary) -> list[Token] | Dictionary:
    """Return the entry that ``$name`` or ``${name}`` refers to. Within braces, the name may hold macros itself."""
    name = macro[2:-1].strip() if macro.startswith("${") else macro[1:]
    return scope.look_up(in_text(name, scope, {}))


def in_text(text: str, scope: Dictionary, variables: dict[str, str]) -> str:
    """Replace the macros in a name or a path by ``variables``, or else by entries."""

    def replacement(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return variables.get(name) or " ".join(_words(scope.look_up(name), name)).strip('"')

    return re.sub(r"\$\{([^{}]*)\}|\$(\w+)", replacement, text)


def _next_value(waiting: deque[Token], scope: Dictionary) -> list[Token]:
    token = waiting.popleft()
    if not isinstance(token, str) or not token.startswith(("$", "-$", "#")) or token.startswith("#{"):
        return [token]
    if token.startswith("${{"):
        return _calculated("#eval", token[3:-2], scope)
    if token.startswith("$"):
        if isinstance(entry := referred_to(token, scope), Dictionary):
            raise Unexpandable(f"{token} is a dictionary, where a value is needed")
        return entry
    if token.startswith("-$"):
        return _calculated("#eval", token, scope)
    if token.startswith("#eval") and token.endswith("}"):
        return _calculated("#eval", token[token.index("{") + 1 : -1], scope)
    if token in ("#eval", "#calc", "#neg") and waiting and isinstance(argument := waiting.popleft(), str):
        expression = argument[2:-2] if argument.startswith("#{") else argument.strip('"')
        return _calculated(token, f"-({expression})" if token == "#neg" else expression, scope)
    raise Unexpandable(f"{token} needs OpenFOAM to run it")


def _calculated(directive: str, expression: str, scope: Dictionary) -> list[Token]:
    is_cpp = directive == "#calc"
    try:
        text = _MACRO_IN_EXPRESSION.sub(lambda match: _operand(match, scope), expression)
        numbers = evaluate(text, is_cpp=is_cpp)
        # Some versions hand a macro of 5.0 to the compiler as 5, which then divides without a remainder.
        shortened = _MACRO_IN_EXPRESSION.sub(lambda match: re.sub(r"\.0*\)", ")", _operand(match, scope)), expression)
        if is_cpp and evaluate(shortened, is_cpp=True) != numbers:
            raise ValueError("it divides whole numbers, which versions of OpenFOAM do in different ways")
    except ValueError as error:
        raise Unexpandable(f'{directive} "{expression.strip()[:80]}" cannot be computed: {error}') from None
    words: list[Token] = [repr(number).removesuffix(".0") for number in numbers]
    return words if len(words) == 1 else ["(", *words, ")"]


def _operand(match: re.Match[str], scope: Dictionary) -> str:
    name, component = match[1] or match[2] or match[3], ""
    if name.endswith((".x", ".y", ".z")) and match.string.startswith("(", match.end()):
        name, component = name[:-2], name[-2:]
    words = _words(scope.look_up(in_text(name, scope, {})), name)
    if words[:1] == ["("]:
        return f"vector({', '.join(words[1:-1])}){component}"
    return f"({' '.join(words)})"


def _words(entry: list[Token] | Dictionary, name: str) -> list[str]:
    if isinstance(entry, Dictionary) or not all(isinstance(token, str) for token in entry):
        raise Unexpandable(f"${name} is no single value")
    return [str(token) for token in entry]
