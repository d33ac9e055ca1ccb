"""Choosing a first run file for a study, and writing it as text."""

import json
import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from eddyform.config.machine import read_static_config
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import DataError, SettingError, UserError
from eddyform.datasets.access import CACHE
from eddyform.sources.deck_settings import STEP
from eddyform.sources.formats.lagrangebench import LagrangeBench
from eddyform.sources.layout import Layout
from eddyform.sources.opening import holds_particles
from eddyform.study.choices import Choices
from eddyform.study.earlier_model import EarlierModel
from eddyform.study.loads import differ_only_in_their_loads
from eddyform.study.quantities import transient_quantities
from eddyform.study.reading import read_study
from eddyform.study.steady_choices import choose_steady_model
from eddyform.study.study import Study
from eddyform.study.surrogate_choices import choose_surrogate

logger = logging.getLogger(__name__)

_SCORED_POINTS_OF_A_LARGE_CASE = 200_000
_MOST_VALID_TRAJECTORIES = 16
_SCORED_STEPS_OF_PARTICLES = 20


def choose(
    path: Path, layout: Layout | None, fields: list[str] | None, inputs: list[str] | None, earlier: EarlierModel | None
) -> Choices:
    """Read the simulations at ``path``, and decide on a run file for them."""
    if holds_particles(path):
        if layout or fields or inputs or earlier:
            raise UserError(f"{path} holds particles, which have no layout, fields or earlier model to choose.")
        return _choose_for_particles(path)
    cache = read_static_config(None).output_path / CACHE
    trained_on = earlier.trained_on(cache) if earlier else ()
    try:
        return _choose_for_fields(read_study(path, layout, fields, inputs, cache, trained_on), earlier)
    except SettingError as error:
        raise UserError(f"{path} {error.message}" if error.key == "path" else f"--{error}") from error


def _choose_for_fields(study: Study, earlier: EarlierModel | None) -> Choices:
    if earlier is not None:
        earlier.check(study.spec)
    if STEP in study.parameters and differ_only_in_their_loads(study):
        study = replace(study, parameters=[name for name in study.parameters if name != STEP])
    choices = Choices(
        path=study.path,
        split_sizes={split: len(cases) for split, cases in study.splits.items()},
        split_seed=None if study.source.splits or len(study.splits) == 1 else 0,
        layout=study.layout.as_node(),
        fields=study.main.fields,
        input_fields=study.main.input_fields,
        parameters=study.parameters,
        periodic_axes=[study.spec.axes[axis] for axis in study.spec.space.periodic_axes],
        scored_points=_SCORED_POINTS_OF_A_LARGE_CASE if study.has_large_cases else None,
    )
    if not study.is_steady:
        choices.quantities = transient_quantities(study)
        if choices.split_sizes.get("valid", 0) > _MOST_VALID_TRAJECTORIES:
            choices.max_valid_cases = _MOST_VALID_TRAJECTORIES
    if study.is_steady and (earlier is None or earlier.is_slice_model):
        choose_steady_model(study, choices, is_fine_tuned=earlier is not None)
    else:
        choose_surrogate(study, choices)
    if earlier is not None:
        earlier.adapt(choices, study)
    unread = [name for name in study.layout.regions or () if name not in (*choices.regions, *choices.boundaries)]
    if unread:
        logger.warning(f"this model will not read {', '.join(unread)}. See Regions in docs/datasets.md")
    return choices


def _choose_for_particles(path: Path) -> Choices:
    splits = {name: LagrangeBench(path, name) for name in ("train", "valid", "test") if (path / f"{name}.h5").exists()}
    fewest_frames = min(frames for split in splits.values() for frames in split.frames.values())
    _, deviations = splits["train"].metadata.acceleration
    typical_acceleration = math.prod(deviations) ** (1 / len(deviations))
    return Choices(
        path=path,
        split_sizes={name: len(split.frames) for name, split in splits.items()},
        noise_std=float(f"{0.1 * typical_acceleration:.1e}"),
        family="gns",
        dim=32,
        scored_steps=min(_SCORED_STEPS_OF_PARTICLES, fewest_frames - 3),
    )


def run_file_text(choices: Choices) -> str:
    """Return the run file. Its first line is a comment that sums it up."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eddyform.study"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"yaml": _inline, "key": _key, "names": lambda names: _printable(", ".join(names))}
    stage_name = re.sub(r"[^\w.-]+", "_", choices.path.resolve().stem).strip(".") or "simulations"
    return environment.get_template(f"{choices.family}.yaml.j2").render(vars(choices), stage_name=stage_name)


def _inline(value: Any) -> str:
    """Return ``value`` as YAML on one line, in which no text can be taken for a reference."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if not isinstance(value, str):
        return _scalar(value)
    if value.lower() in ("none", "???"):
        raise _unusable_name(value)
    return _scalar(value.replace("${", "\\${"))


def _key(name: Any) -> str:
    """Return ``name`` as a key. References are not resolved in keys, so it needs no escape for them."""
    if name in ("if", "vars", "<<") or str(name).partition(".")[0] == "template":
        raise _unusable_name(name)
    return _scalar(name)


def _scalar(value: Any) -> str:
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value):
        return _printable(json.dumps(value, ensure_ascii=False))
    return dump_yaml(value).removesuffix("...\n").strip()


def _unusable_name(name: str) -> DataError:
    remedy = "Rename it, in the files or by --layout."
    return DataError(f"the name '{name}' has a meaning of its own in a run file. {remedy}")


def _printable(text: str) -> str:
    """Escape each character that would end a line or that YAML does not allow, as within double quotes."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )
