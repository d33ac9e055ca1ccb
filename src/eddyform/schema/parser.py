"""Turn a resolved configuration into recipes, collecting every problem on the way."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from eddyform.core.errors import KeyPath, Problem, SettingError, suggest
from eddyform.core.schema import UNRESOLVED
from eddyform.schema.recipe import Recipe, is_buildable
from eddyform.schema.registry import REQUIRED, Kind, Registry, Signature, read_signature
from eddyform.schema.values import accepts_none, choices_of, convert, describe, role_of


@dataclass(frozen=True)
class _Entry:
    """One key of the node at ``parent``, as it was written."""

    key: Any
    value: Any
    parent: KeyPath

    @property
    def path(self) -> KeyPath:
        return (*self.parent, self.key)


@dataclass
class Parser:
    """Checks nodes against signatures. Nothing is constructed, and a problem never stops the walk."""

    registry: Registry
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def parse_settings(self, node: Mapping[Any, Any], target: Callable[..., Any], path: KeyPath = ()) -> Recipe:
        """Parse a node that has no ``kind`` because its constructor is fixed."""
        signature = read_signature(target)
        entries = self._respelled({key: _Entry(key, value, path) for key, value in node.items()}, signature.arguments)
        self._report_unknown(entries, list(signature.arguments), "")
        return self._bind(target.__name__, signature, entries, path)

    def parse_kind(self, node: Mapping[Any, Any], role_name: str, path: KeyPath) -> Recipe:
        role = self.registry.roles[role_name]
        entries, complete = self._entries(node, role.spread, path)
        named = entries.pop("kind", None) or entries.pop(role.kind_key, None)
        name_and_kind = self._find(named, role_name, path)
        if name_and_kind is None or named is None:
            remaining, common = self._take_common(entries, role_name, [], path)
            # What is written is kept for a kind that was not imported, so that it can be stored and tried again.
            written = {entry.key: entry.value for entry in remaining.values()}
            name = named.value if named and isinstance(named.value, str) else f"unknown {role_name}"
            return Recipe(name, None, path, written=written, common=common)

        name, kind = name_and_kind
        for key in kind.ignored.keys() & entries.keys():
            self.warnings.append(Problem(entries.pop(key).path, f"has no effect: {kind.ignored[key]}"))
        # A key that both take, such as an optimizer's lr, belongs to the common class.
        signature = self.registry.signature(role_name, kind)
        shared = self._common_keys(role_name)
        arguments = {key: argument for key, argument in signature.arguments.items() if key not in shared}
        if name not in role.kinds and role_name != "optim":
            for key in sorted(signature.arguments.keys() & entries.keys() & set(shared)):
                problem = f"is a key of every {role_name}, so it would not reach {name}. Rename the class's argument."
                self.problems.append(Problem(entries[key].path, problem))
        entries, common = self._take_common(entries, role_name, list(arguments), path)
        if not signature.open:
            self._report_unknown(entries, [*arguments, *shared], f" of {name}")
        recipe = self._bind(name, replace(signature, arguments=arguments), entries, path, complete)
        return replace(
            recipe,
            arguments=recipe.arguments | dict(kind.fixed),
            paths=recipe.paths | {"kind": named.path},
            common=common,
            entry=role.kinds.get(name),
        )

    def _common_keys(self, role_name: str) -> list[str]:
        signature = self.registry.common_signature(role_name)
        return list(signature.arguments) if signature else []

    def _take_common(
        self, entries: Mapping[Any, _Entry], role_name: str, kind_keys: list[str], path: KeyPath
    ) -> tuple[dict[Any, _Entry], Recipe | None]:
        """Return the entries that are left for the kind itself, and the recipe of its role's common keys."""
        shared = self._common_keys(role_name)
        entries = self._respelled(entries, [*kind_keys, *shared])
        signature = self.registry.common_signature(role_name)
        common = None if signature is None else self._bind(role_name, signature, entries, path)
        return {key: entry for key, entry in entries.items() if key not in shared}, common

    def _entries(self, node: Mapping[Any, Any], spread: str | None, path: KeyPath) -> tuple[dict[Any, _Entry], bool]:
        """Return the node's entries, and whether they are complete. A mapping to spread may have failed to resolve."""
        entries = {key: _Entry(key, value, path) for key, value in node.items()}
        if spread not in entries:
            return entries, True
        source = entries.pop(spread)
        extra = convert(source.value or {}, dict, source.path, self._nested, self.problems)
        if extra is UNRESOLVED:
            return entries, False
        not_overridden = [key for key in extra if self.registry.spellings.key_in(entries, key) not in entries]
        return {key: _Entry(key, extra[key], source.path) for key in not_overridden} | entries, True

    def _respelled(self, entries: Mapping[Any, _Entry], known: Container[Any]) -> dict[Any, _Entry]:
        """Return ``entries`` under the ``known`` spellings of their keys."""
        respelled = {key: entry for key, entry in entries.items() if key in known}
        for written, entry in entries.items():
            plain = self.registry.spellings.keys.get(written)
            if written in known or plain not in known:
                respelled[written] = entry
            elif plain in respelled:
                problem = f"is another name for {respelled[plain].key}, which is set too. Remove one."
                self.problems.append(Problem(entry.path, problem))
            else:
                respelled[plain] = entry
        return respelled

    def _find(self, entry: _Entry | None, role_name: str, path: KeyPath) -> tuple[str, Kind] | None:
        role = self.registry.roles[role_name]
        if entry is not None and entry.value is UNRESOLVED:
            return None
        if entry is None or not isinstance(entry.value, str):
            wanted = "a kind" if role.kind_key == "kind" else f"the key '{role.kind_key}'"
            self.problems.append(
                Problem(entry.path if entry else path, f"needs {wanted}. {suggest('', role.plain_names)}")
            )
            return None
        try:
            return self.registry.find(role_name, entry.value)
        except SettingError as error:
            self.problems.append(Problem(entry.path, error.message))
            return None

    def _report_unknown(self, entries: Mapping[Any, _Entry], known: list[str], owner: str) -> None:
        earlier = [spelling for key in known for spelling in self.registry.spellings.earlier_keys(key)]
        for key, entry in entries.items():
            if key not in known:
                hint = suggest(key, [*known, *earlier])
                if not hint.startswith("Did"):
                    hint = suggest(key, known)
                self.problems.append(Problem(entry.path, f"unknown key{owner}. {hint}"))

    def _bind(
        self, name: str, signature: Signature, entries: Mapping[Any, _Entry], path: KeyPath, complete: bool = True
    ) -> Recipe:
        arguments, written, paths = {}, {}, {}
        for key, argument in signature.arguments.items():
            entry = entries.get(key)
            # None means "not set" wherever it is not a value of its own.
            if entry is not None and (entry.value is not None or accepts_none(argument.annotation)):
                plain = self.registry.spellings.plain_value(key, entry.value)
                # A user's class keeps its values, unless it lists the plain one among its choices.
                given = plain if plain in choices_of(argument.annotation) else entry.value
                value = convert(given, argument.annotation, entry.path, self._nested, self.problems)
                written[entry.key] = entry.value
                paths[argument.name] = entry.path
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
            keywords = {key: entry.value for key, entry in entries.items() if key not in signature.arguments}
            arguments |= keywords
            written |= keywords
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
