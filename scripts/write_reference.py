"""Write docs/kinds.md from the constructors. A test fails when the two differ."""

from collections.abc import Iterator
from pathlib import Path

from eddyform.config.kinds import REGISTRY
from eddyform.optim.schedule import schedule_kinds
from eddyform.runfile.checking import RunFile
from eddyform.runfile.reference import aliases_of, argument_rows, purpose
from eddyform.schema.registry import Kind, Signature, read_signature

PAGE = Path(__file__).resolve().parents[1] / "docs" / "kinds.md"


def _section(heading: str, signature: Signature) -> Iterator[str]:
    yield from (heading, purpose(signature.target))
    if rows := [f"| `{key}` | {default} | {accepts} |" for key, default, accepts in argument_rows(signature)]:
        yield "\n".join(["| Key | Default | Takes |", "|---|---|---|", *rows])


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _is_same(one: Kind, other: Kind) -> bool:
    return (one.target, one.defaults, bool(one.fixed)) == (other.target, other.defaults, bool(other.fixed))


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
        for name in (name for name in role.plain_names if not role.kinds[name].target.startswith("torch.")):
            kind = role.kinds[name]
            twins = [other for other in role.plain_names if _is_same(role.kinds[other], kind)]
            if name == twins[0]:
                heading, *rest = _section(f"### {_listed(twins)}", REGISTRY.signature(role_name, kind))
                aliases = [alias for twin in twins for alias in aliases_of(role_name, twin)]
                yield from (heading, f"Also called {_listed(aliases)}." if aliases else "", *rest)
    yield "## Earlier names"
    yield "A key means the same under its earlier name, which is UPT's. An override or a template may use either."
    rows = [f"| `{earlier}` | `{plain}` |" for earlier, plain in sorted(REGISTRY.spellings.keys.items())]
    for key, values in REGISTRY.spellings.values.items():
        rows += [
            f"| `{key}: {str(earlier).replace('inf', '.inf')}` | `{key}: {plain}` |"
            for earlier, plain in values.items()
        ]
    yield "\n".join(["| Earlier | Plain |", "|---|---|", "| `kind`, in the trainer | `objective` |", *rows])
    yield "## schedule"
    rows = [f"| `{name}` | {', '.join(keys)} |" for name, keys in schedule_kinds().items()]
    yield "\n".join(["These are kappaschedules'.", "", "| Kind | Keys |", "|---|---|", *rows])


def page() -> str:
    return "\n\n".join(filter(None, _blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
