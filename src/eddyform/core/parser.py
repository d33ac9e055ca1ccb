"""Turn a resolved configuration into recipes, collecting every problem on the way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from eddyform.core.errors import KeyPath, Problem, SettingError, suggest
from eddyform.core.recipe import Recipe, is_buildable
from eddyform.core.registry import REQUIRED, Kind, Registry, Signature, read_signature
from eddyform.core.schema import UNRESOLVED
from eddyform.core.values import accepts_none, convert, describe, role_of


@dataclass(frozen=True)
class _Entry:
    value: Any
    path: KeyPath


@dataclass
class Parser:
    """Checks nodes against signatures. Nothing is constructed, and a problem never stops the walk."""

    registry: Registry
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def parse_settings(self, node: Mapping[Any, Any], target: Callable[..., Any], path: KeyPath = ()) -> Recipe:
        """Parse a node that has no ``kind`` because its constructor is fixed."""
        entries = {key: _Entry(value, (*path, key)) for key, value in node.items()}
        signature = read_signature(target)
        self._report_unknown(entries, list(signature.arguments), "")
        return self._bind(target.__name__, signature, entries, path)

    def parse_kind(self, node: Mapping[Any, Any], role_name: str, path: KeyPath) -> Recipe:
        entries, complete = self._entries(node, self.registry.roles[role_name].spread, path)
        found = self._find(entries.pop("kind", _Entry(None, path)), role_name)
        common, common_keys = None, []
        if common_signature := self.registry.common_signature(role_name):
            common_keys = list(common_signature.arguments)
            common = self._bind(role_name, common_signature, entries, path)
        if found is None:
            return Recipe(f"unknown {role_name}", None, path, common=common)
        name, kind = found
        signature = self.registry.signature(role_name, kind)
        own = {key: entry for key, entry in entries.items() if key not in common_keys}
        for key in kind.ignored.keys() & own.keys():
            self.warnings.append(Problem(own.pop(key).path, f"has no effect: {kind.ignored[key]}"))
        if not signature.open:
            self._report_unknown(own, [*signature.arguments, *common_keys], f" of {name}")
        # A key that both take, such as an optimizer's lr, belongs to the common class.
        signature = replace(signature, arguments={k: a for k, a in signature.arguments.items() if k not in common_keys})
        recipe = self._bind(name, signature, own, path, complete)
        return replace(recipe, arguments=recipe.arguments | dict(kind.fixed), common=common)

    def _entries(self, node: Mapping[Any, Any], spread: str | None, path: KeyPath) -> tuple[dict[Any, _Entry], bool]:
        """The node's keys, and whether they are all known: a mapping to spread may have failed to resolve."""
        entries = {key: _Entry(value, (*path, key)) for key, value in node.items()}
        if spread not in entries:
            return entries, True
        source = entries.pop(spread)
        extra = convert(source.value or {}, dict, source.path, self._nested, self.problems)
        if extra is UNRESOLVED:
            return entries, False
        return {key: _Entry(value, (*source.path, key)) for key, value in extra.items()} | entries, True

    def _find(self, entry: _Entry, role_name: str) -> tuple[str, Kind] | None:
        if entry.value is UNRESOLVED:
            return None
        if not isinstance(entry.value, str):
            hint = suggest("", self.registry.roles[role_name].kinds)
            self.problems.append(Problem(entry.path, f"needs a kind. {hint}"))
            return None
        try:
            return self.registry.find(role_name, entry.value)
        except SettingError as error:
            self.problems.append(Problem(entry.path, error.message))
            return None

    def _report_unknown(self, entries: Mapping[Any, _Entry], known: list[str], owner: str) -> None:
        for key, entry in entries.items():
            if key not in known:
                self.problems.append(Problem(entry.path, f"unknown key{owner}. {suggest(key, known)}"))

    def _bind(
        self, name: str, signature: Signature, entries: Mapping[Any, _Entry], path: KeyPath, complete: bool = True
    ) -> Recipe:
        arguments, written, paths = {}, {}, {}
        for key, argument in signature.arguments.items():
            entry = entries.get(key)
            # None means "not set" wherever it is not a value of its own.
            if entry is not None and (entry.value is not None or accepts_none(argument.annotation)):
                value = convert(entry.value, argument.annotation, entry.path, self._nested, self.problems)
                written[key], paths[argument.name] = entry.value, entry.path
            elif not complete:
                value = UNRESOLVED
            elif argument.default is not REQUIRED:
                value = argument.default
            else:
                value = UNRESOLVED
                self.problems.append(Problem(path, f"needs the key '{key}' ({describe(argument.annotation)})."))
            if value is not UNRESOLVED:
                arguments[argument.name] = value
        sound = len(arguments) == len(signature.arguments) and is_buildable(arguments)
        if signature.open:
            others = {key: entry.value for key, entry in entries.items() if key not in signature.arguments}
            arguments, written = arguments | others, written | others
        recipe = Recipe(name, signature.target, path, arguments, written, paths)
        broken = self._broken_rules(recipe)
        self.problems += broken
        return replace(recipe, sound=sound and not broken)

    @staticmethod
    def _broken_rules(recipe: Recipe) -> list[Problem]:
        broken = []
        for rule in getattr(recipe.target, "rules", ()):
            try:
                problem = rule(recipe.arguments)
            except KeyError:  # it reads an argument that is reported already
                continue
            if problem is not None:
                where = recipe.path_of(str(problem.path[0])) if problem.path else recipe.path
                broken.append(replace(problem, path=where))
        return broken

    def _nested(self, value: Any, annotation: Any, path: KeyPath) -> Recipe:
        role = role_of(annotation)
        if role is None:
            return self.parse_settings(value, annotation, path)
        return replace(self.parse_kind(value, role, path), deferred=get_args(annotation)[0] is Recipe)
