"""A configuration file, resolved, that can still say where each of its keys was written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eddyform.config.edits import assign, find, parse_override
from eddyform.config.resolver import Resolution, Scope, without_vars
from eddyform.config.templates import template_folders
from eddyform.config.yaml_file import Node, read_yaml
from eddyform.core.errors import ConfigError, KeyPath, Problem, suggest
from eddyform.files.yaml_reading import beyond_limit

COMMAND_LINE = "command line"

# Two names for one key. Elsewhere, a kind of a user's may have an `objective` of its own.
_OBJECTIVE, _TRAINER_KIND = ("trainer", "objective"), ("trainer", "kind")


@dataclass(frozen=True)
class Document:
    """The resolved tree. Where it could not be resolved it holds ``UNRESOLVED``, and ``problems`` says why."""

    file: Path
    root: Node
    problems: tuple[Problem, ...]

    def plain(self) -> dict[str, Any]:
        """Return a fresh copy of the contents."""
        return dict(self.root.plain())

    def locate(self, problems: Iterable[Problem]) -> list[Problem]:
        """Return the problems with file and line, in reading order. A mistake that is used many times counts once."""
        unique: dict[tuple[str, str, KeyPath], Problem] = {}
        for problem in map(self._located, problems):
            mistake = problem.path if problem.location == COMMAND_LINE else problem.path[-1:]
            unique.setdefault((problem.location, problem.message, mistake), problem)
        return sorted(unique.values(), key=_reading_order)

    def _located(self, problem: Problem) -> Problem:
        if problem.location:
            return problem
        node = self.root
        for key in problem.path:
            if (child := node.child(key)) is None:
                return replace(problem, location=node.location)
            node = child
        if node.source not in ("", node.location) and not problem.message.startswith("unknown key"):
            problem = replace(problem, message=f"{problem.message} (The value comes from {node.source}.)")
        return replace(problem, location=node.location)


def load_document(
    file: Path, overrides: Sequence[str] = (), template_path: Path | None = None, *, may_be_empty: bool = False
) -> Document:
    """Read and resolve ``file``. Raises ConfigError only for what makes it unreadable as a whole."""
    resolution = Resolution(template_folders(file, template_path))
    problems = resolution.problems
    written = root = read_yaml(file, problems)
    if root.value is None and may_be_empty:
        root = Node({}, root.location)
    if not isinstance(root.value, dict):
        fault = "is empty" if root.value is None else "is not a mapping"
        raise ConfigError([Problem((), f"{fault}. It should hold lines such as 'key: value'.", str(file))])
    targets = []
    for override in overrides:
        target: KeyPath = ()
        try:
            target, value = parse_override(override, COMMAND_LINE, problems)
            if target == _OBJECTIVE and find(root, target) is None and find(root, _TRAINER_KIND) is not None:
                target = _TRAINER_KIND
            root = assign(root, target, value)
            targets.append(target)
        except ValueError as error:
            problems.append(Problem(target, str(error), COMMAND_LINE))
    scope = Scope(root, resolution, (file.resolve(),))
    try:
        resolved = without_vars(scope.resolve())
    except RecursionError:
        raise beyond_limit(str(file), "chains more references than Python can follow (about 100)") from None
    if not isinstance(resolved.value, dict):
        raise ConfigError(problems or [Problem((), "resolves to something other than a mapping.", str(file))])
    problems += [problem for target in targets if (problem := _idle_variable(target, written, scope.referenced))]
    return Document(file, resolved, tuple(problems))


def _idle_variable(target: KeyPath, written: Node, referenced: set[KeyPath]) -> Problem | None:
    """Report an override of a variable that nothing reads. The schema never sees ``vars``, so it cannot."""
    if target[0] != "vars" or any(path[: len(target)] == target[: len(path)] for path in referenced):
        return None
    known = (find(written, target[:-1]) or Node(None, "")).keys()
    if target[-1] in known:
        return Problem(target, "nothing refers to this variable, so setting it has no effect.", COMMAND_LINE)
    remedy = suggest(target[-1], known)
    if "template" in written.value:
        remedy += " A variable of the template is set as template.vars.NAME."
    return Problem(target, f"there is no such variable. {remedy}", COMMAND_LINE)


def _reading_order(problem: Problem) -> tuple[str, int]:
    file, _, line = problem.location.rpartition(":")
    return (file, int(line)) if line.isdigit() else (problem.location, 0)
