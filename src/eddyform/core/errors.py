"""Failures that a user can put right. The commands print these without a traceback."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

KeyPath = tuple[str | int, ...]


def format_path(path: KeyPath) -> str:
    """Spell a path as an override does: ``trainer.callbacks[0].kind``."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def suggest(name: object, options: Iterable[object]) -> str:
    """Return a sentence that offers the nearest valid name, or lists the names when none is near."""
    names = sorted({str(option) for option in options})
    if nearest := difflib.get_close_matches(str(name), names, n=1, cutoff=0.55):
        return f"Did you mean '{nearest[0]}'?"
    if not names:
        return "There is nothing to choose from here."
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def listed(names: Iterable[str], most: int = 6) -> str:
    """Join the first ``most`` of ``names``, and say how many more there are."""
    names = list(names)
    return ", ".join(names) if len(names) <= most else f"{', '.join(names[:most])} and {len(names) - most} more"


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a configuration. ``location`` is ``file:line`` once it is known."""

    path: KeyPath
    message: str
    location: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.location, format_path(self.path), self.message) if part)


class UserError(Exception):
    """A failure whose message says what to do."""

    exit_status = 1


class ConfigError(UserError):
    """Everything that is wrong with a configuration."""

    exit_status = 2

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        count = "1 problem" if len(self.problems) == 1 else f"{len(self.problems)} problems"
        return "\n".join([f"{count} in the configuration", *(f"  {problem}" for problem in self.problems)])


class DataError(UserError):
    """A dataset is missing, or is not what its format promises."""


class CheckpointError(UserError):
    """A checkpoint cannot be found, read, written or applied."""


class TrainingError(UserError):
    """Training cannot go on. Raised on every rank at the same point."""


class SettingError(ValueError):
    """Raised by a constructor to blame one of its arguments. The registry adds the file and the line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key = key
        self.message = message

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"
