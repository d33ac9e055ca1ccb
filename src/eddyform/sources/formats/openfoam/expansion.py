"""Reading an OpenFOAM dictionary as a solver does: in order, with its includes, directives and macros."""

import os
import re
from collections import deque
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.arithmetic import evaluate
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable, matches
from eddyform.sources.formats.openfoam.tokens import Token, cut_short, on_disk, read_bytes, tokens_of

_MOST_TOKENS = 10**7
_MOST_INCLUDES = 1000
_MOST_DEPTH = 50
_INCLUDES = ("#include", "#includeIfPresent", "#sinclude", "#includeEtc", "#sincludeEtc")
_MODES = {"#default": "protect", "#overwrite": "overwrite", "#merge": "merge", "#warn": "warn", "#error": "error"}
_TRUTHS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False, "none": False}
# Within an expression, a slash before a number or another macro divides.
_MACRO_IN_EXPRESSION = re.compile(
    r"\$(?:<\w+>)?(?:\{((?:[^{}]|\{[^{}]*\})*)\}|\[(?:\(\w+\))?\s*([^\]]*)\]"
    r"|([:^!]?(?:\.\./)*[\w.]+(?:/[A-Za-z_][\w.]*+(?!\(|::))*))"
)


class Expansion:
    """The dictionary in the file ``path`` of ``case``, or in ``tokens`` where only a part of the file is one.

    Attributes:
        included: The other files that it reads.
    """

    def __init__(self, path: Path, case: Path, tokens: list[Token] | None = None) -> None:
        self._case, self._mode, self._files = case, "merge", [path]
        self.dictionary = Dictionary()
        self.included: list[Path] = []
        tokens = tokens_of(read_bytes(path), path) if tokens is None else tokens
        self._read_entries(deque(tokens), self.dictionary, is_nested=False)

    def _read_entries(self, tokens: deque[Token], scope: Dictionary, *, is_nested: bool) -> None:
        if len(scope.outwards()) > _MOST_DEPTH:
            raise self._malformed(f"dictionaries are nested more than {_MOST_DEPTH} deep")
        while tokens:
            keyword = tokens.popleft()
            if keyword == "}" and is_nested:
                return
            if not isinstance(keyword, str) or keyword in ("{", "}", "(", ")"):
                raise self._malformed(f"{keyword if isinstance(keyword, str) else 'a list'} stands for a keyword")
            try:
                if keyword.startswith("#"):
                    self._follow(keyword, tokens, scope)
                elif keyword != ";":
                    self._read_entry(keyword, tokens, scope, self._mode)
            except Unexpandable as cause:
                # What was not read could have set or replaced any entry of this dictionary.
                scope.doubt = cause
                scope.entries = {key: entry if key == "FoamFile" else cause for key, entry in scope.entries.items()}
        if is_nested:
            raise cut_short(self._files[-1], "it ends before its braces are closed")

    def _read_entry(self, keyword: str, tokens: deque[Token], scope: Dictionary, mode: str) -> None:
        opens_dictionary = bool(tokens) and tokens[0] == "{"
        if keyword.startswith("$") and not opens_dictionary:
            if not isinstance(entry := _referred_to(keyword, scope), Dictionary) or entry in scope.outwards():
                raise Unexpandable(f"{keyword} stands for entries, but is no finished dictionary")
            return scope.merge(entry)
        if keyword.startswith("$"):
            try:
                keyword = " ".join(map(str, _expanded([keyword], scope)))
            except Unexpandable as cause:
                scope.doubt = cause
        is_repeated = keyword in scope.entries
        is_ignored = is_repeated and mode in ("protect", "warn", "error")
        if opens_dictionary:
            tokens.popleft()
            if is_repeated and mode == "overwrite":
                scope.entries[keyword] = Dictionary(scope)
            # An included file's own header says nothing of the file that includes it.
            is_ignored |= keyword == "FoamFile" and len(self._files) > 1
            return self._read_entries(tokens, Dictionary(scope) if is_ignored else scope.child(keyword), is_nested=True)
        value = self._take_value(keyword, tokens)
        if not is_ignored:
            scope.entries[keyword] = self._value_of(value, scope)

    def _take_value(self, keyword: str, tokens: deque[Token]) -> list[Token]:
        value: list[Token] = []
        depth = 0
        while tokens:
            token = tokens.popleft()
            if token == ";" and not depth:
                return value
            depth += (token in ("(", "{")) - (token in (")", "}"))
            if depth < 0:
                raise self._malformed(f"the entry {keyword[:40]} lacks its semicolon, or closes a bracket too many")
            value.append(token)
        if ";" in value:
            raise self._malformed(f"a bracket in the entry {keyword[:40]} is not closed")
        raise cut_short(self._files[-1], f"it ends within the entry {keyword[:40]}")

    def _value_of(self, value: list[Token], scope: Dictionary) -> list[Token] | Dictionary | Unexpandable:
        try:
            match value:
                case [str(macro)] if re.match(r"\$(?!\{\{)", macro):
                    if isinstance(entry := _referred_to(macro, scope), Dictionary):
                        (copy := Dictionary(scope)).merge(entry)
                        return copy
                case [*before, "#include", str(name)] if on_disk(file := self._path_of(name, scope)).is_file():
                    self.included.append(on_disk(file))
                    value = [*before, *(token for token in tokens_of(read_bytes(file), file) if token != ";")]
            return _expanded(value, scope)
        except Unexpandable as cause:
            return cause

    def _follow(self, directive: str, tokens: deque[Token], scope: Dictionary) -> None:
        if directive in _INCLUDES:
            self._include(directive, self._argument(directive, tokens), scope)
        elif directive == "#inputMode":
            self._mode = self._argument(directive, tokens)
        elif directive in _MODES:
            self._read_entry(self._argument(directive, tokens), tokens, scope, _MODES[directive])
        elif directive == "#remove":
            names = [self._argument(directive, tokens)]
            while names[0] == "(" and names[-1] != ")":
                names.append(self._argument(directive, tokens))
            kept = [keyword for keyword in scope.entries if not any(matches(name, keyword) for name in names)]
            scope.entries = {keyword: scope.entries[keyword] for keyword in kept}
        elif directive in ("#if", "#ifeq"):
            self._choose_branch(directive, tokens, scope)
        elif directive in ("#else", "#elif"):
            _skip_branch(tokens, ("#endif",))
        elif directive != "#endif":
            if self._argument(directive, tokens) == "{":
                self._read_entries(tokens, Dictionary(scope), is_nested=True)
            raise Unexpandable(f"{directive} needs OpenFOAM to run it")

    def _include(self, directive: str, name: str, scope: Dictionary) -> None:
        if directive.endswith("Etc"):
            # It gives each patch of a constraint type the condition of that name, as is done here in any case.
            if name.strip('"') != "caseDicts/setConstraintTypes":
                raise Unexpandable(f"{directive} {name} is a file of OpenFOAM's installation")
            return
        file = self._path_of(name, scope)
        self.included.append(on_disk(file))
        if not on_disk(file).is_file():
            if directive == "#include":
                raise Unexpandable(f"it includes {file}, which is missing")
            return
        if file in self._files or len(self._files) > _MOST_DEPTH or len(self.included) > _MOST_INCLUDES:
            raise Unexpandable(f"{file} is included over and over")
        self._files.append(file)
        self._read_entries(deque(tokens_of(read_bytes(file), file)), scope, is_nested=False)
        self._files.pop()

    def _path_of(self, name: str, scope: Dictionary) -> Path:
        case = os.path.abspath(self._case)
        name = re.sub(r"^<(constant|system)>", r"<case>/\1", name.strip('"')).replace("<case>", "${FOAM_CASE}")
        return self._files[-1].parent / _in_text(name, scope, {"FOAM_CASE": case, "FOAM_CASENAME": Path(case).name})

    def _choose_branch(self, directive: str, tokens: deque[Token], scope: Dictionary) -> None:
        """Leave the tokens at the start of the branch whose condition holds."""
        try:
            while not self._holds(directive, tokens, scope) and _skip_branch(tokens) == "#elif":
                directive = "#if"
        except Unexpandable:
            _skip_branch(tokens, ("#endif",))
            raise

    def _holds(self, directive: str, tokens: deque[Token], scope: Dictionary) -> bool:
        values: list[str | float] = []
        for _ in range(2 if directive == "#ifeq" else 1):
            operand: list[Token] = [self._argument(directive, tokens)]
            if operand[0] in ("#eval", "#calc"):
                operand.append(self._argument(directive, tokens))
            word = str(next(iter(_expanded(operand, scope)), "")).strip('"')
            values.append(float(word) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", word) else word)
        if directive == "#ifeq":
            return values[0] == values[1]
        if isinstance(values[0], str) and values[0] not in _TRUTHS:
            raise Unexpandable(f"#if {values[0]} is neither true nor false")
        return _TRUTHS[values[0]] if isinstance(values[0], str) else bool(values[0])

    def _argument(self, directive: str, tokens: deque[Token]) -> str:
        if not tokens:
            raise cut_short(self._files[-1], f"it ends after {directive}")
        return str(tokens.popleft())

    def _malformed(self, problem: str) -> DataError:
        return DataError(f"{on_disk(self._files[-1])} is not an OpenFOAM dictionary: {problem}. Correct the file.")


def _skip_branch(tokens: deque[Token], ends: tuple[str, ...] = ("#else", "#elif", "#endif")) -> Token | None:
    """Drop the tokens up to one of ``ends`` that belongs to the same ``#if``, and return that one."""
    depth = 0
    while tokens:
        token = tokens.popleft()
        if token in ends and not depth:
            return token
        depth += (token in ("#if", "#ifeq")) - (token == "#endif")
    return None


def _expanded(tokens: list[Token], scope: Dictionary) -> list[Token]:
    """Return the value of an entry of ``scope`` with its macros expanded. Raise Unexpandable."""
    waiting = deque(tokens)
    result: list[Token] = []
    while waiting:
        result += _next_value(waiting, scope)
        if len(result) > _MOST_TOKENS:
            raise Unexpandable(f"an entry grows to more than {_MOST_TOKENS} words")
    return result


def _referred_to(macro: str, scope: Dictionary) -> list[Token] | Dictionary:
    """Return the entry that ``$name`` or ``${name}`` refers to. Within braces, the name may hold macros itself."""
    name = macro[2:-1].strip() if macro.startswith("${") else macro[1:]
    return scope.look_up(_in_text(name, scope, {}))


def _in_text(text: str, scope: Dictionary, variables: dict[str, str]) -> str:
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
        if isinstance(entry := _referred_to(token, scope), Dictionary):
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
    words = _words(scope.look_up(_in_text(name, scope, {})), name)
    if words[:1] == ["("]:
        return f"vector({', '.join(words[1:-1])}){component}"
    return f"({' '.join(words)})"


def _words(entry: list[Token] | Dictionary, name: str) -> list[str]:
    if isinstance(entry, Dictionary) or not all(isinstance(token, str) for token in entry):
        raise Unexpandable(f"${name} is no single value")
    return [str(token) for token in entry]
