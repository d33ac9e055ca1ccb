"""The reference of every kind, read from the constructors. ``eddyform kinds`` prints it."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import MISSING, is_dataclass
from typing import Any

from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import ConfigError, Problem, SettingError, suggest
from eddyform.optim.schedule import schedule_kinds
from eddyform.runfile.own_kinds import find_own_kinds
from eddyform.schema.registry import REQUIRED, Kind, Signature
from eddyform.schema.values import describe


def _shown(default: Any) -> str:
    if default is REQUIRED or default is MISSING:
        return "required"
    if isinstance(default, tuple | list):
        return f"[{', '.join(map(_shown, default))}]"
    if is_dataclass(default):
        return "{" + ", ".join(f"{key}: {_shown(value)}" for key, value in vars(default).items()) + "}"
    return str(default).lower() if default is None or isinstance(default, bool) else str(default)


def purpose(target: Callable[..., Any]) -> str:
    """Return the docstring as Markdown, without the sections that are for programmers."""
    if target.__module__.startswith("torch."):
        return f"torch.optim.{target.__name__}."
    text = re.split(r"\n*Attributes:", inspect.cleandoc(target.__doc__ or ""))[0].replace("``", "`")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def argument_rows(signature: Signature) -> list[tuple[str, str, str]]:
    return [
        (key, _shown(argument.default), describe(argument.annotation) or "anything")
        for key, argument in signature.arguments.items()
    ]


def aliases_of(role: str, name: str) -> list[str]:
    return [alias for alias, kind in REGISTRY.roles[role].kinds.items() if kind.alias_of == name]


def _block(signature: Signature) -> Iterator[str]:
    for paragraph in filter(None, purpose(signature.target).split("\n\n")):
        yield textwrap.fill(paragraph, 110, initial_indent="  ", subsequent_indent="  ")
    rows = argument_rows(signature)
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    for key, default, accepts in rows:
        earlier_keys = REGISTRY.spellings.earlier_keys(key)
        also = f"; also called {' or '.join(earlier_keys)}" if earlier_keys else ""
        yield f"    {key:<{widths[0]}}  {default:<{min(widths[1], 16)}}  {accepts}{also}"


def _explain(role: str, name: str, kind: Kind) -> str:
    lines = [f"{name} ({role})", *_block(REGISTRY.signature(role, kind))]
    aliases = [kind.alias_of] if kind.alias_of else aliases_of(role, name)
    if aliases:
        lines[0] += f", also called {', '.join(aliases)}"
    if common := REGISTRY.common_signature(role):
        lines += ["", *_block(common)]
    return "\n".join(lines)


def describe_kinds(name: str | None) -> str:
    """Return a list of all kinds or of one role's kinds, or the explanation of one kind."""
    schedules = schedule_kinds()
    if name is None or name in REGISTRY.roles or name == "schedule":
        lines = []
        for role_name, role in REGISTRY.roles.items():
            if name in (None, role_name):
                lines += [f"{role_name}:", *([] if role.kinds else ["  my_module.my_function"])]
                for known, kind in role.kinds.items():
                    keys = ", ".join(REGISTRY.signature(role_name, kind).arguments)
                    line = f"{known}: see {kind.alias_of}" if kind.alias_of else f"{known}({keys})"
                    lines.append(textwrap.fill(line, 116, initial_indent="  ", subsequent_indent=" " * 6))
        if name in (None, "schedule"):
            lines += ["schedule:", *(f"  {known}" for known in schedules)]
        return "\n".join([*lines, "", "eddyform kinds NAME explains one of them."])
    if name in schedules:
        return f"{name} (schedule, from kappaschedules)\n    {', '.join(schedules[name])}"
    find_own_kinds()
    # A user's class may fit several roles. Those that check its base class know best.
    for role_name in sorted(REGISTRY.roles, key=lambda role: not REGISTRY.roles[role].bases):
        with suppress(SettingError):
            return _explain(role_name, *REGISTRY.find(role_name, name))
    names = [*schedules, *REGISTRY.roles, *(known for role in REGISTRY.roles.values() for known in role.kinds)]
    raise ConfigError([Problem((), f"unknown kind '{name}'. {suggest(name, names)}", "command line")])
