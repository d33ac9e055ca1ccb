"""Write docs/kinds.md from the constructors. A test fails when the two differ."""

from collections.abc import Iterator
from pathlib import Path

from eddyform.app.reference import argument_rows, purpose
from eddyform.app.run_file import RunFile
from eddyform.config.kinds import REGISTRY
from eddyform.core.registry import Signature, read_signature
from eddyform.optim.schedule import schedule_kinds

PAGE = Path(__file__).resolve().parents[1] / "docs" / "kinds.md"


def _section(heading: str, signature: Signature) -> Iterator[str]:
    yield from (heading, purpose(signature.target))
    if rows := [f"| `{key}` | {default} | {accepts} |" for key, default, accepts in argument_rows(signature)]:
        yield "\n".join(["| Key | Default | Takes |", "|---|---|---|", *rows])


def _blocks() -> Iterator[str]:
    yield "# Kinds"
    yield "Every `kind:` and its keys, as `eddyform kinds NAME` prints them. `make docs` writes this page."
    yield " · ".join(f"[{name}](#{name})" for name, role in REGISTRY.roles.items() if role.kinds)
    yield from _section("## The top level", read_signature(RunFile))
    explained: dict[str | None, str] = {}
    for role_name, role in REGISTRY.roles.items():
        if not role.kinds:
            continue
        if role.common in explained:
            yield from (
                f"## {role_name}",
                f"These also take the keys of every [{explained[role.common]}](#{explained[role.common]}).",
            )
        elif common := REGISTRY.common_signature(role_name):
            explained[role.common] = role_name
            yield from _section(f"## {role_name}", common)
        else:
            yield f"## {role_name}"
        if from_torch := [f"`{name}`" for name, kind in role.kinds.items() if kind.target.startswith("torch.")]:
            yield f"{', '.join(from_torch)} are torch's, with torch's arguments."
        for kind in (kind for name, kind in role.kinds.items() if not kind.target.startswith("torch.")):
            names = [
                name for name, other in role.kinds.items() if other == kind and bool(other.fixed) == bool(kind.fixed)
            ]
            if kind is role.kinds[names[0]]:
                yield from _section(
                    f"### {', '.join(f'`{name}`' for name in names)}", REGISTRY.signature(role_name, kind)
                )
    yield "## schedule"
    rows = [f"| `{name}` | {', '.join(keys)} |" for name, keys in schedule_kinds().items()]
    yield "\n".join(["These are kappaschedules'.", "", "| Kind | Keys |", "|---|---|", *rows])


def page() -> str:
    return "\n\n".join(filter(None, _blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
