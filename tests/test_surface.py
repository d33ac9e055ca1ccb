"""What users may rely on: the members that the docs name, and the metric keys and stored formats in surface/.

A failure names the lines that differ. To add new ones, run this with EDDYFORM_PIN=1.
"""

import json
import os
import re

import pytest
import torch
from safetensors import safe_open

import eddyform
from tests.support.lab import ROOT
from tests.support.simulations import write_waves


def assert_pinned(name, lines):
    file, found = ROOT / f"tests/surface/{name}.txt", set(lines)
    pinned = set(file.read_text().splitlines())
    if os.environ.get("EDDYFORM_PIN"):
        pinned |= found
        file.write_text("".join(f"{line}\n" for line in sorted(pinned)))
    assert sorted(pinned - found) == [], "these are promised"
    assert sorted(found - pinned) == [], "these are new"


def test_the_members_that_the_docs_promise_exist():
    section = (ROOT / "docs/extending.md").read_text().partition("## The members that stay")[2]
    rows = re.findall(r"^\| `(\w+)` \| (.+) \|$", section, re.MULTILINE)
    assert len(rows) > 15
    for name, members in rows:
        owner = getattr(eddyform, name)
        for member in re.findall(r"`(\w+)", members):
            assert hasattr(owner, member) or member in owner.__annotations__, f"{name}.{member} is promised"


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
    index = json.loads((lab.folder / "pack/eddyform_pack.json").read_text())
    stored |= {f"pack: {key}" for key in index}
    checkpoint = run.load("checkpoints/trainer cp=last.th")
    versioned = {"status.yaml": run.yaml("status.yaml"), "checkpoint": checkpoint, "export": header, "pack": index}
    for name, contents in versioned.items():
        stored |= {f"{name}: version {version + 1}" for version in range(contents["format_version"])}
    assert_pinned("metrics", keys)
    assert_pinned("formats", stored)
