"""Changes to the resolved configuration that must happen before it can be checked."""

from collections.abc import Iterator
from typing import Any

from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import CheckpointError, ConfigError, KeyPath, Problem
from eddyform.core.schema import UNRESOLVED
from eddyform.engine.initializers import PreviousRun
from eddyform.runfile.parts import part_name
from eddyform.schema.parser import Parser
from eddyform.store.run_store import RunStore

Config = dict[str, Any]

_PARTS = ("conditioner", "encoder", "grid_encoder", "mesh_encoder", "latent", "decoder")


def run_processors(config: Config) -> list[Problem]:
    """Let processors edit ``config`` in place. A function takes ``config``; an instance is called with it."""
    if not isinstance(nodes := config.get("processors"), list) or not all(isinstance(node, dict) for node in nodes):
        return []  # the schema has more to say about that
    del config["processors"]  # or running the resolved file would apply them twice
    parser = Parser(REGISTRY)
    recipes = [parser.parse_kind(node, "processor", ("processors", number)) for number, node in enumerate(nodes)]
    if parser.problems:
        return parser.problems
    for recipe in recipes:
        try:
            result = recipe.build({"config": config})
            result = result(config) if callable(result) else result
        except ConfigError as error:
            return list(error.problems)
        except Exception as error:
            return [Problem(recipe.path, f"{recipe.kind} failed: {type(error).__name__}: {error}")]
        if result is not None and result is not config:
            return [Problem(recipe.path, f"{recipe.kind} returned a value. It must edit the config in place.")]
    return []


def _rebuilt_parts(model: Config) -> Iterator[tuple[Config, Config, KeyPath, str]]:
    """Yield each part that takes its arguments from a checkpoint, its initializer, the path of that, and its key."""

    def asking(node: Config) -> Config | None:
        first = node["initializers"][0] if isinstance(node.get("initializers"), list) and node["initializers"] else None
        return first if isinstance(first, dict) and first.get("use_checkpoint_kwargs") is True else None

    names = [name for name in _PARTS if isinstance(model.get(name), dict)]
    for name in names:
        if initializer := asking(model[name]):
            yield model[name], initializer, ("model", name, "initializers", 0), name
        elif initializer := asking(model):
            yield model[name], initializer, ("model", "initializers", 0), name
    if not names and (initializer := asking(model)):
        yield model, initializer, ("model", "initializers", 0), ""


def adopt_checkpoint_arguments(config: Config, here: RunStore) -> list[Problem]:
    """Fill in the parts that have ``use_checkpoint_kwargs``. One that cannot be filled is left unchecked."""
    problems = []
    model = config["model"] if isinstance(config.get("model"), dict) else {}
    for part, node, path, key in _rebuilt_parts(model):
        name = part_name(str(model.get("kind")), key)
        recipe = Parser(REGISTRY).parse_kind(node, "initializer", path)
        stored: Config = {"kind": UNRESOLVED, "kwargs": UNRESOLVED}
        if recipe.sound and recipe.target is PreviousRun:
            initializer: PreviousRun = recipe.build()
            default = f"{model.get('name') or _stored_kind(model)}.{part.get('name') or name}".removesuffix(".")
            try:
                owner = initializer.owner(default, name if len(path) == 3 else "")
                stored = initializer.read(here, owner).get("ctor_kwargs", {})
            except CheckpointError as error:
                problems.append(Problem(path, str(error)))
        written = set(part)
        if isinstance(part.get("kwargs"), dict):
            written |= set(part["kwargs"])
        part |= {key: v for key, v in stored.items() if REGISTRY.spellings.key_in(written, key) not in written}
    return problems


def _stored_kind(model: Config) -> object:
    entry = REGISTRY.roles["model"].kinds.get(str(model.get("kind")))
    return (entry and entry.stored_as) or model.get("kind")
