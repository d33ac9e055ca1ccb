"""What our messages advise exists, and works when it is done as written."""

import ast
import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import yaml

from eddyform.batch.augmentation import Augmentation
from eddyform.config.kinds import REGISTRY
from eddyform.config.machine import StaticConfig
from eddyform.engine.settings import SamplerSettings
from eddyform.runfile.checking import RunFile
from eddyform.sources.layout import Entry, Layout
from tests.support.lab import ROOT, assert_same, callbacks, cb, faulty, put, updates
from tests.support.simulations import local_upt, on_waves, write_waves

SOURCES = sorted((ROOT / "src/eddyform").rglob("*.py"))
FROM_FIRST = put("model.initializers", [{"kind": "previous_run_initializer", "stage_id": "a", "checkpoint": "last"}])
WEIGHTS_ONLY = callbacks(cb("checkpoint", "U2"))


def messages():
    """Every piece of prose in the code, docstrings aside."""
    for file in SOURCES:
        tree = ast.parse(file.read_text())
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and id(node) not in docstrings and re.search(r"\b[a-z]+ [a-z]+\b|[A-Z][a-z]+ ", node.value):
                yield node.value


def keys_of(role):
    signatures = [REGISTRY.signature(role, kind) for kind in REGISTRY.roles[role].kinds.values()]
    return {key for each in (*signatures, REGISTRY.common_signature(role)) if each for key in each.arguments}


def test_every_flag_that_a_message_names_exists(lab):
    commands = re.findall(r"^  (\w+)", lab.main("--help")[1], re.MULTILINE)
    helps = []
    for command in commands:
        with pytest.raises(SystemExit):
            lab.main(command, "--help")
        helps.append("".join(lab._capsys.readouterr()))
    named = {flag for text in messages() for flag in re.findall(r"(?<![\w-])--[a-z_]{3,}\b(?![-=])", text)}
    assert len(named) > 20 and named - set(re.findall(r"--\w+", "".join(helps))) == {"--host"}  # wandb's


def test_every_key_and_kind_that_a_message_names_exists():
    text = "\n".join(messages())
    for prefix, known in (("trainer", keys_of("trainer")), ("layout", {field.name for field in fields(Layout)})):
        named = set(re.findall(rf"\b{prefix}\.([a-z_]*[a-z])\b", text))
        assert named and named <= known
    kinds = {name for role in REGISTRY.roles.values() for name in role.kinds}
    assert set(re.findall(r"\b[a-z_]+_(?:callback|initializer|trainer)\b", text)) <= kinds
    keys = {key for role in REGISTRY.roles for key in keys_of(role)}
    settings = (RunFile, StaticConfig, Layout, Entry, SamplerSettings, Augmentation)
    keys |= {field.name for node in settings for field in fields(node)}
    advised = set(re.findall(r"\b(?:[Ss]et|[Aa]dd|[Uu]se|[Gg]ive it|[Ww]rite|needs|with) ([a-z_]+): ", text))
    assert len(advised) > 8 and advised <= keys | {"kind", "objective"}


def advice(output):
    """The keys after 'give the ...', as overrides of every dataset."""
    keys = yaml.safe_load("{" + re.search(r"give the (?:datasets|training set) (.*?)\.?$", output, re.M)[1] + "}")
    return {key: None if value == "none" else value for key, value in keys.items()}


@pytest.mark.parametrize("changed", ["p", "wall", "speed", "pos"])
def test_other_units_of_simulations(lab, changed):
    folder = write_waves(Path("data"))
    arguments = on_waves(folder, local_upt())
    units = lab.train(*arguments, "trainer.stop_at_update=2", id="a").load("checkpoints/*latent cp=last model.th")[
        "spec"
    ]
    case = dict(np.load(folder / "case_0.npz"))
    np.savez(folder / "case_0.npz", **case | {changed: 1.5 * case[changed]})
    for start, status in (([FROM_FIRST], 0), (["--resume_stage_id", "a"], 1), (["--resume", "auto"], 1)):
        run_id = "a" if "auto" in start else None
        output = lab.train(*arguments, *start, id=run_id, status=status).output
        advised = [put(f"datasets.train.{key}", value) for key, value in advice(output).items()]
        run = lab.train(*arguments, *start, *advised, id=run_id)
        spec = run.load("checkpoints/*latent cp=last model.th")["spec"]
        assert spec["trained_on"][0] == units["trained_on"][0]  # the changed case follows those
        assert "warning" not in run.output and spec | {"trained_on": units["trained_on"]} == units


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ({}, {"split_sizes": [2, 2, 3]}),
        ({"norm": None}, {}),
        ({}, {"clamp": 2}),
        ({"clamp": 1, "clamp_mode": "log"}, {}),
    ],
)
def test_other_units_of_upts_flows(lab, then, now):
    def flows(keys):
        return [put(f"vars.flows.{key}", value) for key, value in keys.items()]

    lab.train(*flows(then), "trainer.stop_at_epoch=1", id="a")
    output = lab.train(*flows(now), "--resume_stage_id", "a", status=1).output
    assert "differently" not in lab.train(*flows(now | advice(output)), "--resume_stage_id", "a").output


def test_units_from_what_has_none(lab):
    assert "cfd_dataset does not take its units from data" in lab.refused("datasets.train.units_from=.")
    assert "states its units" in lab.refused(*on_waves(write_waves(Path("data")), local_upt(), units_from="data"))


def test_a_run_that_died_before_its_first_latest_offers_its_checkpoints(lab):
    run = lab.train(WEIGHTS_ONLY, *faulty("crash", [6]), id="a", status=1)
    offered = "E0_U4_S16, E0_U2_S8"
    for command in (["export", run.root], ["predict", run.root, lab.flows / "tiny/case_0"], ["evaluate", run.root]):
        status, output = lab.main(*command)
        assert status == 1 and offered in output
    assert lab.main("export", run.root, *output.split()[-2:])[1].startswith("a.safetensors: 'E0_U4")

    output = lab.train("--resume_stage_id", "a", status=1).output
    (override,) = shlex.split(output.rpartition("new run with ")[2].strip().removesuffix("."))
    assert offered in output and "at update 4" in lab.train(override).output
    assert offered in lab.train(FROM_FIRST, status=1).output
    before, output = run.weights("E0_U4_S16"), lab.train(WEIGHTS_ONLY, "seed=1", "--resume", "auto", id="a").output
    assert offered in output and "was seed" not in output and "now seed: 1" in output
    assert_same(lab.run("a.earlier1").weights("E0_U4_S16"), before)
    (override,) = shlex.split(re.search("new run with (.*)\\.", output)[1])
    assert "a.earlier1 at update 4" in lab.train(override).output


def test_a_resume_on_a_folder_that_has_grown_keeps_each_case_in_its_split(lab):
    folder = write_waves(Path("data"), cases=6, frames=1)
    arguments = [*on_waves(folder, local_upt(), steady=True, split_sizes=[4, 0, 1]), "trainer.effective_batch_size=4"]
    first = lab.train(*arguments, "trainer.stop_at_update=2", id="a")
    resume = ["--resume_stage_id", "a", f"datasets.train.units_from={first.root}"]
    shutil.copy(folder / "case_5.npz", folder / "added.npz")
    later = lab.train(*arguments, *resume)
    assert later.yaml("primitive/data.yaml") == first.yaml("primitive/data.yaml")


ROLLOUT = cb("offline_correlation_time", "E2", dataset_key="roll")
LOSS = cb("offline_loss", "E2", dataset_key="test")


@pytest.mark.parametrize(
    "pair",
    [
        (ROLLOUT, ROLLOUT | {"num_rollout_timesteps": 2}),
        (ROLLOUT, ROLLOUT | {"rollout_kwargs": {"clip": 0.1}}),
        (LOSS, LOSS | {"every_n_epochs": 1}),
        [cb("latent_probe", "E2", dataset_key="test", k=k) for k in (1, 3)],
    ],
    ids=["horizon", "clip", "interval", "neighbours"],
)
def test_two_evaluations_with_one_key_are_refused_until_one_has_a_label(lab, pair):
    assert re.search(r"callbacks\[1\]: logs '.*Give one of them a label", lab.refused("--check", callbacks(*pair)))
    assert "warning" not in lab.train(callbacks(pair[0], pair[1] | {"label": "b"})).output


def test_callbacks_may_share_a_key_only_with_the_same_value(lab):
    own = [cb("tests.support.kinds.Series", "U1", key="score", values=[value]) for value in "12"]
    assert "logs 'score'" in lab.refused(callbacks(*own), *updates(1))
    twin = ROLLOUT | {"every_n_epochs": 1, "rollout_kwargs": {"mode": "image"}}
    run = lab.train(callbacks(ROLLOUT, twin, LOSS, LOSS | {"save_losses": True}))
    assert "warning" not in run.output


@pytest.mark.parametrize("keys", [{}, {"fields": ["p", "rho"]}, {"input_fields": ["wall", "rho"]}], ids=str)
def test_a_constant_channel_is_named(lab, keys):
    for file in write_waves(Path("data")).iterdir():
        case = dict(np.load(file))
        np.savez(file, **case, rho=np.full_like(case["p"], 1.2))
    assert "rho, which never changes" in lab.train(*on_waves("data", local_upt(), **keys)).output
