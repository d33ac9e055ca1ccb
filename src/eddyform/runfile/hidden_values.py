"""Keeping the values of ``env``, which may be credentials, out of all that a run records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

_MISSING = "???"
_SHORTEST_SECRET = 4  # a shorter variable would be found in a value by chance
_PLACES_OF_ENV = (["env"], ["env", "<<"], ["template", "env"], ["vars", "env"])
_REFERENCE = re.compile(r"\$\{(env:)?[\w.]+\}")
_ANCHOR = re.compile(r"&\S+\s+")


def hidden_in_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the resolved ``config`` with none for each variable, which is then taken from the environment."""
    return {**config, "env": dict.fromkeys(config["env"])} if config.get("env") else dict(config)


def hidden_in_text(text: str, env: Mapping[str, object]) -> str:
    """Return a run file as it was written, but without the values of ``env`` and the ``vars`` that are part of them."""
    if not env:
        return text
    # Inside brackets, PyYAML takes a question mark for the start of a key.
    documents = yaml.compose_all(text.replace(_MISSING, "_" * len(_MISSING)), yaml.SafeLoader)
    stand_ins = {node: stand_in for document in documents for node, stand_in in _secrets(document, [], env)}
    for node in sorted(stand_ins, key=lambda node: -node.start_mark.index):
        start, end = node.start_mark.index, node.end_mark.index
        if anchor := _ANCHOR.match(text, start, end):
            start = anchor.end()
        end = start + len(text[start:end].rstrip())  # a block of text includes its last line break
        text = text[:start] + stand_ins[node] + text[end:]
    return text


def hidden_in_arguments(arguments: Sequence[str], env: Mapping[str, object]) -> list[str]:
    """Return a command line whose overrides ask for those values again."""
    return [f"{word.partition('=')[0]}={_MISSING}" if _sets_secret(word, env) else word for word in arguments]


def _sets_secret(argument: str, env: Mapping[str, object]) -> bool:
    key, _, value = argument.partition("=")
    try:
        node = yaml.compose(value, yaml.SafeLoader)
    except yaml.YAMLError:  # the value of a flag
        return False
    return node is not None and any(_secrets(node, key.split("."), env))


def _secrets(node: yaml.Node, path: list[str], env: Mapping[str, object]) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each value to hide at or below ``node``, with the text that takes its place."""
    if isinstance(node, yaml.MappingNode):
        for key, child in node.value:
            yield from _secrets(child, [*path, *str(key.value).split(".")], env)
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _secrets(child, path, env)
    elif node.value and path[:-1] in _PLACES_OF_ENV and not _REFERENCE.fullmatch(node.value):
        yield node, "null"
    elif "vars" in path and len(node.value) >= _SHORTEST_SECRET and any(node.value in str(v) for v in env.values()):
        yield node, f"'{_MISSING}'"
