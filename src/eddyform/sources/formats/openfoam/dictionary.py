"""The entries of an OpenFOAM dictionary, and finding one by its name, a pattern or a scoped macro."""

import re
from dataclasses import dataclass, field

from eddyform.sources.formats.openfoam.tokens import Token

_POSIX_CLASSES = {"digit": "0-9", "alpha": "A-Za-z", "alnum": "A-Za-z0-9", "upper": "A-Z", "lower": "a-z"}


class Unexpandable(Exception):
    """Why an entry has no value here. It stands in for the entry, and is raised only if that is asked for."""


@dataclass(eq=False)
class Dictionary:
    """Entries by their keyword. A keyword in quotes is a regular expression, and keeps its quotes.

    Attributes:
        doubt: Why any keyword may be missing, such as a file that could not be included.
    """

    parent: "Dictionary | None" = None
    entries: dict[str, "list[Token] | Dictionary | Unexpandable"] = field(default_factory=dict)
    doubt: Unexpandable | None = None

    def get(self, keyword: str) -> "list[Token] | Dictionary | None":
        """Return an entry, or None if there is none. Raise Unexpandable if it could not be expanded."""
        entry = self.entries.get(keyword, self.doubt)
        if isinstance(entry, Unexpandable):
            raise entry
        return entry

    def words(self, keyword: str) -> list[str]:
        """Return the words of an entry, and none if it is missing or unexpandable."""
        entry = self.entries.get(keyword)
        return [token for token in entry if isinstance(token, str)] if isinstance(entry, list) else []

    def word(self, keyword: str) -> str:
        return next(iter(self.words(keyword)), "").strip('"')

    def keyword_for(self, name: str) -> str | None:
        """Return the name itself if it is a keyword, or else the last pattern that matches it."""
        if name in self.entries:
            return name
        return next((key for key in reversed(self.entries) if matches(key, name)), None)

    def merge(self, other: "Dictionary") -> None:
        """Copy in the entries of ``other``, which win over the present ones."""
        self.doubt = self.doubt or other.doubt
        for keyword, entry in list(other.entries.items()):
            if isinstance(entry, Dictionary):
                self.child(keyword).merge(entry)
            else:
                self.entries[keyword] = entry

    def child(self, keyword: str) -> "Dictionary":
        """Return the dictionary under ``keyword``, and create it if there is none."""
        if not isinstance(entry := self.entries.get(keyword), Dictionary):
            entry = self.entries[keyword] = Dictionary(self)
        return entry

    def outwards(self) -> list["Dictionary"]:
        """Return this dictionary and those around it, from the inside out."""
        return [self, *(self.parent.outwards() if self.parent else [])]

    def look_up(self, macro: str) -> "list[Token] | Dictionary":
        """Return what ``$macro`` stands for. Scopes are spelled ``:a.b``, ``..a``, ``!a/b``, ``/a/b`` or ``../a``."""
        scopes, name = self.outwards(), macro
        if macro.startswith((":", "^", "!", "/")):
            scopes, name = scopes[-1:], macro[1:]
        elif upwards := re.match(r"(?:\.\.?/)+|\.+", macro):
            levels = upwards[0].count("../") if "/" in upwards[0] else len(upwards[0]) - 1
            scopes, name = scopes[levels:], macro[upwards.end() :]
        for scope in scopes:
            if (entry := scope._descend(name)) is not None:
                return entry
            if scope.doubt:
                raise scope.doubt
        raise Unexpandable(f"${macro} is not defined")

    def _descend(self, name: str) -> "list[Token] | Dictionary | None":
        # A dot may also be part of a keyword, as in alpha.water.
        if name in self.entries:
            return self.get(name)
        for separator in re.finditer(r"[./]", name):
            keyword = self.keyword_for(name[: separator.start()])
            if keyword and isinstance(inner := self.get(keyword), Dictionary):
                return inner._descend(name[separator.end() :])
        return None


def matches(keyword: str, name: str) -> bool:
    """Tell whether ``keyword`` is ``name``, or a pattern for it."""
    if not keyword.startswith('"'):
        return keyword == name
    pattern = keyword[1:-1]
    for name_of_class, characters in _POSIX_CLASSES.items():
        pattern = pattern.replace(f"[:{name_of_class}:]", characters)
    try:
        return bool(re.fullmatch(pattern, name))
    except re.error as error:
        raise Unexpandable(f"{keyword} is no regular expression: {error}") from None
