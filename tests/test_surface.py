"""What users may rely on is listed in surface/. A line that has been released stays for good.

A failure names the lines that differ. To add new ones, run this with EDDYFORM_PIN=1, which never removes any.
"""

import inspect
import json
import os
import pkgutil
import re

import pytest
import torch
from safetensors import safe_open

import eddyform
from eddyform import balancing
from eddyform.batch.augmentation import Augmentation
from eddyform.commands.reference import argument_rows
from eddyform.config.kinds import REGISTRY
from eddyform.config.machine import StaticConfig
from eddyform.optim.schedule import schedule_kinds
from eddyform.runfile.schema import RunFile
from eddyform.schema.registry import read_signature
from eddyform.sources.layout import Layout
from eddyform.tasks.rollout import RolloutSettings
from eddyform.tasks.unrolling import Unrolling
from eddyform.upt.names import SPELLINGS
from tests.support.lab import ROOT
from tests.support.simulations import write_waves

HOOKS = "check on_start before_update before_step after_update on_interval on_end close state_dict load_state_dict keys"
# The other members of these classes serve the package itself.
MEMBERS = {
    "Action": "NONE SKIP KEEP ROLLBACK STOP",
    "Batch": "inputs queries target conditions supernodes edges regions offsets",
    "Block": "has_fixed_shapes",
    "Edges": "receivers senders radius joins",
    "ForwardPass": "physical gradient",
    "LossTerm": "needs __call__ counts check",
    "Needs": "edges supernodes grid position_gradients parameters state",
    "Offers": "state latent_rollouts",
    "Callback": HOOKS,
    "Clock": "update epoch sample tag",
    "Context": "clock model objective datasets spec update log store world",
    "DataSpec": "fields bounds history num_timesteps parameters input_fields normalizer ndim input_dim output_dim"
    " categories regions locate",
    "Dataset": "sample __len__",
    "Draw": "generator seed",
    "Evaluation": "__init__ evaluate report",
    "Normalizer": "mean std encode decode",
    "Objective": "weights by_field needs forward counts",
    "Outline": "terms fields_of",
    "Output": "sums info prediction",
    "Points": "pos values sizes features batch_index pad unpad sum_per_sample mean_per_sample"
    " fields with_field channels",
    "SettingError": "__init__",
    "TrainedModel": "predict rollout sensitivity",
    "Balancer": "backward state_dict load_state_dict",
    **dict.fromkeys(("GradNorm", "StatisticsBalancer", "TorchJd"), "__init__"),
}
REACHED = {
    "engine.context:Update": "losses",
    "store.metric_log:MetricLog": "add",
    "store.run_store:RunStore": "file",
    "core.world:World": "rank size is_main device",
}
VERSIONED = (
    *("store.run_store", "store.tensor_file", "store.export_file"),
    *("sources.formats.packed", "upt.sample_pack", "generation.series", "onnx.writing"),
)


def assert_pinned(name, lines):
    file, found = ROOT / f"tests/surface/{name}.txt", set(lines)
    pinned = set(file.read_text().splitlines())
    if os.environ.get("EDDYFORM_PIN"):
        pinned |= found
        file.write_text("".join(f"{line}\n" for line in sorted(pinned)))
    assert sorted(pinned - found) == [], "these are promised"
    assert sorted(found - pinned) == [], "these are new"


def described(name, value):
    """A line for each argument, so that adding one changes no line."""
    yield name
    for place, each in enumerate(inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()):
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}({'*' if each.kind is each.KEYWORD_ONLY else place}: {each.name}{default})"


def members(name, owner, listed):
    for member in listed.split():
        assert hasattr(owner, member) or member in owner.__annotations__, f"{name}.{member} is promised"
        yield from described(f"{name}.{member}", getattr(owner, member, None))


def test_the_python_interface():
    lines = []
    for module in (eddyform, balancing):
        for name in module.__all__:
            full, value = f"{module.__name__}.{name}", getattr(module, name)
            lines += [*described(full, value), *members(full, value, MEMBERS.get(name, ""))]
    for path, listed in REACHED.items():
        lines += members(path.partition(":")[2], pkgutil.resolve_name(f"eddyform.{path}"), listed)
    model = eddyform.load(ROOT / "tests/fixtures/export1/model.safetensors")
    assert_pinned("python", [*lines, *(f"eddyform.TrainedModel.{key}" for key in vars(model) if key[0] != "_")])


def test_the_commands_and_their_flags(lab, capsys):
    lines = []
    for command in re.findall(r"^  (\w+)", lab.main("--help")[1], re.MULTILINE):
        with pytest.raises(SystemExit):
            eddyform.main([command, "--help"])
        usage = capsys.readouterr().out.partition("\n\n")[0]
        lines += [command, *(f"{command} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage))]
    assert_pinned("flags", lines)


def test_the_kinds_their_keys_and_their_defaults():
    nodes = (RunFile, StaticConfig, Layout, RolloutSettings, Unrolling, Augmentation)
    names = ("run file", "static_config", "layout", "rollout_kwargs", "unroll", "augmentation")
    signatures = dict(zip(names, map(read_signature, nodes), strict=True))
    for role_name, role in REGISTRY.roles.items():
        signatures[role_name] = REGISTRY.common_signature(role_name)
        for name, kind in role.kinds.items():
            own = not kind.target.startswith("torch.")
            signatures[f"{role_name} {name}"] = REGISTRY.signature(role_name, kind) if own else None
    # This kind had its own key for the supernodes, which now is a name of the one that every dataset takes.
    supernodes = signatures["dataset"].arguments["num_supernodes"]
    signatures["dataset lagrangian_dataset"].arguments["num_supernodes"] = supernodes
    lines = [*signatures, *(f"schedule {name}" for name in schedule_kinds())]
    for name, signature in signatures.items():
        for key, default, _ in argument_rows(signature) if signature else ():
            keys = [key, *SPELLINGS.earlier_keys(key)]
            defaults = [
                default,
                *(earlier for earlier, plain in SPELLINGS.values.get(key, {}).items() if plain == default),
            ]
            lines += [f"{name}: {each} = {value}" for each in keys for value in defaults]
    assert_pinned("kinds", lines)


def general(text):
    """Without the counters, and the names of a model's modules and of fields, which come from the run file."""
    text = re.sub(r"E\d+_U\d+_S\d+", "<tag>", text)
    text = re.sub(r"\b(conditioner|encoder|latent|decoder)\.[\w.]+?(?=/|$)", "<module>", text)
    return re.sub(r"/(ux|uy|p)(?=/|$)", "/<field>", re.sub(r"thresh0[1-9](?=/)", "thresh0<n>", text))


@pytest.mark.xdist_group("recipes")
def test_the_metric_keys_and_what_is_stored(lab, smoke_tested):
    keys, stored = set(), set()
    for recipe in ("all_callbacks", "quickstart", "three_terms", "particles_gns", "particles_upt"):
        keys |= {general(key) for record in smoke_tested(recipe, "cpu").records for key in record}
    run = smoke_tested("quickstart", "cpu")
    stored |= {f"run/{general(str(file.relative_to(run.root)))}" for file in run.root.rglob("*") if file.is_file()}
    stored |= {f"status.yaml: {key}" for key in run.yaml("status.yaml")}
    for file in run.root.glob("checkpoints/*cp=last*"):
        stored |= {f"{file.name.split()[-1]}: {key}" for key in torch.load(file, weights_only=True)}
    assert lab.main("export", run.root, "--output", "model.safetensors")[0] == 0
    with safe_open("model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["eddyform"])
    stored |= {f"export: {key}" for key in header}
    stored |= {f"export: {part}.{key}" for part in ("spec", "regime", "origin") for key in header[part]}
    skipping = ("model.decoder.point_skip=true", "trainer.callbacks=[]", "--stage_id", "skipping")
    assert lab.main("train", "--hp", "quickstart", "--testrun", *skipping)[0] == 0
    assert lab.main("export", next(lab.folder.glob("outputs/*/skipping")), "--output", "skipping.safetensors")[0] == 0
    for file in ("model.safetensors", "skipping.safetensors"):
        stored |= {f"export: weight {name}" for name in safe_open(file, "pt").keys()}  # noqa: SIM118
    assert lab.main("convert", write_waves(lab.folder / "waves"), "pack", "--workers", 1)[0] == 0
    stored |= {f"pack: {key}" for key in json.loads((lab.folder / "pack/eddyform_pack.json").read_text())}
    for name in VERSIONED:
        newest = pkgutil.resolve_name(f"eddyform.{name}:FORMAT_VERSION")
        stored |= {
            f"{name.removesuffix('.writing').rpartition('.')[2]}: version {version + 1}" for version in range(newest)
        }
    assert_pinned("metrics", keys)
    assert_pinned("formats", stored)
