"""The one registry: it maps ``kind:`` names to constructors and reads their signatures."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from typing import Any, get_type_hints

from eddyform.core.errors import SettingError, UserError, suggest

REQUIRED = inspect.Parameter.empty

TRUSTED_KINDS: ContextVar[frozenset[str] | None] = ContextVar("trusted_kinds", default=None)
"""The only kinds that any registry imports for now, or None for all. Another one ends the command."""


@dataclass(frozen=True)
class Spellings:
    """A table of earlier spellings. A key means the same wherever it stands.

    Attributes:
        keys: The plain key for each earlier one.
        values: By plain key, the plain value for each earlier one.
    """

    keys: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    def earlier_keys(self, key: str) -> list[str]:
        return [earlier for earlier, plain in self.keys.items() if plain == key]

    def key_in(self, present: Container[Any], key: Any) -> Any:
        """Return the spelling of ``key`` that is ``present``, or else ``key`` itself."""
        spellings = key, self.keys.get(key, key), *self.earlier_keys(key)
        return next((spelling for spelling in spellings if spelling in present), key)

    def plain_value(self, key: str, value: Any) -> Any:
        return self.values.get(key, {}).get(value, value) if isinstance(value, str | float) else value

    def plain_node(self, node: Mapping[str, Any]) -> dict[str, Any]:
        """Return the top level of ``node`` in plain spelling."""
        renamed = {self.keys.get(key, key): value for key, value in node.items()}
        return {key: self.plain_value(key, value) for key, value in renamed.items()}


@dataclass(frozen=True)
class Kind:
    """A name for a constructor. It is data, so listing kinds imports nothing.

    Attributes:
        target: ``module:name`` of a class or function.
        defaults: Values that replace the constructor's defaults under this name.
        fixed: Arguments that this name decides, so the YAML cannot.
        renames: YAML key -> constructor argument.
        ignored: YAML key -> why it changes nothing here. Using one gives a warning.
        part_names: For a model, what a part is called in file names and metric keys, where not by its key.
        stored_as: Its name in file names and metric keys, where that is not the one it is asked for by.
        alias_of: The plain name, if this is an alias.
    """

    target: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict, compare=False)
    renames: Mapping[str, str] = field(default_factory=dict)
    ignored: Mapping[str, str] = field(default_factory=dict)
    part_names: Mapping[str, str] = field(default_factory=dict)
    stored_as: str | None = None
    alias_of: str | None = None


@dataclass(frozen=True)
class Alias(Kind):
    """Another name for the plain name ``target``. ``stored`` makes it the name in file names and metric keys."""

    stored: bool = False


def with_aliases(kinds: Mapping[str, Kind], aliases: Mapping[str, Alias]) -> dict[str, Kind]:
    stored = {alias.target: name for name, alias in aliases.items() if alias.stored}
    merged = {name: replace(kind, stored_as=stored.get(name, kind.stored_as)) for name, kind in kinds.items()}
    for name, alias in aliases.items():
        plain = kinds[alias.target]
        defaults = {**plain.defaults, **alias.defaults}
        fixed = {**plain.fixed, **alias.fixed}
        merged[name] = replace(alias, target=plain.target, defaults=defaults, fixed=fixed, alias_of=alias.target)
    return merged


@dataclass(frozen=True)
class Role:
    """A place in the YAML that takes a ``kind:``.

    Attributes:
        kinds: The built-in names.
        provided: Constructor arguments that the run supplies and the YAML cannot.
        common: ``module:Class`` whose arguments every kind of this role takes besides its own.
        bases: ``module:Class`` names; a user's class must derive from one of them.
        suffix: An ending that may be left off a name.
        spread: A key whose mapping is merged under the node's own keys.
        kind_key: What the node may call its ``kind``.
    """

    kinds: Mapping[str, Kind]
    provided: tuple[str, ...] = ()
    common: str | None = None
    bases: tuple[str, ...] = ()
    suffix: str = ""
    spread: str | None = None
    kind_key: str = "kind"

    @property
    def plain_names(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind.alias_of is None]


@dataclass(frozen=True)
class Argument:
    """One key that a node takes: the constructor's ``name`` for it, its annotation and its default."""

    name: str
    annotation: Any
    default: Any


@dataclass(frozen=True)
class Signature:
    """The keys of a constructor. ``open`` means that it takes ``**kwargs``, so other keys cannot be judged."""

    target: Callable[..., Any]
    arguments: dict[str, Argument]
    open: bool = False


def read_signature(target: Callable[..., Any], kind: Kind | None = None, provided: tuple[str, ...] = ()) -> Signature:
    kind = kind or Kind("")
    keys = {name: key for key, name in kind.renames.items()}
    parameters = inspect.signature(target).parameters.values()
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # annotations that exist only for a type checker
        hints = {param.name: param.annotation for param in parameters if not isinstance(param.annotation, str)}
    declared = fields(target) if is_dataclass(target) else ()
    factories = {member.name: member.default_factory for member in declared if member.default_factory is not MISSING}
    arguments = {}
    for parameter in parameters:
        name = parameter.name
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not is_variadic and name not in provided and name not in kind.fixed:
            annotation = Any if hints.get(name, REQUIRED) is REQUIRED else hints[name]
            default = factories[name]() if name in factories else parameter.default
            arguments[keys.get(name, name)] = Argument(name, annotation, kind.defaults.get(name, default))
    return Signature(target, arguments, open=any(param.kind is param.VAR_KEYWORD for param in parameters))


@dataclass(frozen=True)
class Registry:
    """Finds kinds. Without ``imports`` it refuses a user's ``module.Class``, so that a file cannot run code."""

    roles: Mapping[str, Role]
    imports: bool = True
    spellings: Spellings = field(default_factory=Spellings)

    def find(self, role_name: str, name: str) -> tuple[str, Kind]:
        """Return the full name and the entry for a built-in kind or a user's ``module.Class``."""
        role = self.roles[role_name]
        for known, kind in role.kinds.items():
            if folded(known) in (folded(name), folded(name + role.suffix)):
                return known, kind
        module_name, _, attribute = name.replace(":", ".").rpartition(".")
        refusal = f"'{name}' is not built in, so it is code. If you trust it, add --trust_code."
        if module_name and not self.imports:
            raise SettingError("kind", refusal)
        if module_name and (trusted := TRUSTED_KINDS.get()) is not None and name.replace(":", ".") not in trusted:
            unnamed = f"'{name}' is code that only stored weights name. If you trust it, name it in the run file too."
            raise UserError(unnamed if trusted else refusal)
        if module_name and (kind_of_user := self._import(role_name, module_name, attribute)):
            return name.replace(":", "."), kind_of_user
        message = f"unknown {role_name} kind '{name}'."
        if roles_with_it := [key for key, entry in self.roles.items() if name in entry.kinds]:
            message += f" That is a kind of {roles_with_it[0]}."
        elif module_name:
            message += f" No module '{module_name}' is installed, in the working directory or beside the YAML."
        spelled = name if name.endswith(role.suffix) else name + role.suffix
        hint = suggest(spelled, role.kinds)
        raise SettingError("kind", f"{message} {hint if hint.startswith('Did') else suggest('', role.plain_names)}")

    def signature(self, role_name: str, kind: Kind) -> Signature:
        return read_signature(pkgutil.resolve_name(kind.target), kind, self.roles[role_name].provided)

    def common_signature(self, role_name: str) -> Signature | None:
        role = self.roles[role_name]
        return read_signature(pkgutil.resolve_name(role.common), None, role.provided) if role.common else None

    def _import(self, role_name: str, module_name: str, attribute: str) -> Kind | None:
        if not all(part.isidentifier() for part in module_name.split(".")):
            return None
        try:
            module = importlib.import_module(module_name)
        except Exception as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and f"{module_name}.".startswith(f"{missing}."):
                return None
            raise SettingError("kind", f"importing '{module_name}' failed: {type(error).__name__}: {error}") from error
        target = getattr(module, attribute, None)
        if not callable(target):
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            raise SettingError("kind", f"'{module_name}' has no class '{attribute}'. {suggest(attribute, classes)}")
        bases = self.roles[role_name].bases
        # A class cannot derive from one that was never imported, so a slow import is spared.
        loaded = tuple(pkgutil.resolve_name(base) for base in bases if base.partition(":")[0] in sys.modules)
        if bases and not (isinstance(target, type) and issubclass(target, loaded)):
            names = " or ".join(f"{base.partition('.')[0]}'s {base.partition(':')[2]}" for base in bases)
            raise SettingError("kind", f"to serve as {role_name}, {attribute} must be a subclass of {names}.")
        return Kind(f"{module_name}:{attribute}")


def folded(name: str) -> str:
    return name.replace("_", "").lower()
