"""Plain names, and the earlier ones that stand for them."""

import re

import pytest
import yaml

from eddyform import Dataset
from eddyform.config.kinds import REGISTRY
from eddyform.upt.names import SPELLINGS
from tests.support.kinds import Line
from tests.support.lab import ROOT, assert_same, callbacks, cb, put
from tests.support.simulations import OPTIM

ALIASES = {
    name: kind.alias_of for role in REGISTRY.roles.values() for name, kind in role.kinds.items() if kind.alias_of
}


def in_plain_names(text):
    text = text.replace("kind: cfd_simformer_trainer", "objective: fields").replace(".inf", "whole_trajectory")
    return re.sub(r"[\w.]+", lambda word: {**ALIASES, **SPELLINGS.keys}.get(word[0], word[0]), text)


def test_a_run_is_the_same_under_either_names_and_resumes_under_the_others(lab):
    earlier = [
        cb("offline_loss", "U2", dataset_key="test"),
        cb("offline_correlation_time", "U5", dataset_key="roll", rollout_kwargs={"mode": "image"}),
    ]
    unbroken = lab.train(callbacks(*earlier))
    lab.train(callbacks(*earlier), "trainer.stop_at_update=3", id="a")
    lab.file.write_text(text := in_plain_names(lab.file.read_text()))
    assert "cfd" not in text and "radius_graph" not in text
    plain = [
        cb("loss", "U2", dataset_key="test"),
        cb("rollout_scores", "U5", dataset_key="roll", rollout={"mode": "autoregressive"}),
    ]
    resumed = lab.train(callbacks(*plain), "--resume", "auto", id="a")
    assert_same(resumed.weights(), unbroken.weights())
    assert resumed.results == unbroken.results and "afresh" not in resumed.output


@pytest.mark.parametrize(
    ("recipe", "override", "path", "value"),
    [
        ("quickstart", "vars.flows.num_input_timesteps=3", "datasets.test.input_frames", 3),
        ("quickstart", "vars.flows.num_input_timesteps=3", "datasets.test_rollout.input_frames", "whole_trajectory"),
        ("quickstart", "datasets.train.num_input_timesteps=2", "datasets.train.input_frames", 2),
        ("quickstart", "trainer.kind=cfd_simformer_trainer", "trainer.objective", "cfd_simformer_trainer"),
        ("quickstart", "trainer.callbacks[1].rollout_kwargs.mode=image", "trainer.callbacks.1.rollout.mode", "image"),
        ("tiny.yaml", "trainer.objective=fields", "trainer.kind", "fields"),
        ("cars", "model.latent.num_attn_heads=2", "model.latent.num_attn_heads", 2),
        ("paper/flows_upt", "trainer.neighbor_radius=7", "trainer.radius_graph_r", 7),
    ],
)
def test_an_override_reaches_its_key_under_either_name(lab, recipe, override, path, value):
    status, output = lab.main("train", "--hp", recipe, "--check", override)
    assert status == 0, output
    found = yaml.safe_load(re.sub(r"^warning: .*", "", output, flags=re.MULTILINE))
    for key in path.split("."):
        found = found[int(key) if key.isdigit() else key]
    assert found == value


def test_both_names_in_one_node_are_refused(lab):
    lab.file.write_text(lab.file.read_text() + "  neighbor_radius: 50\n")
    assert "neighbor_radius" in (output := lab.refused("--check")) and "is another name for" in output


class OwnValues(Line):
    """Its values are those for which a built-in kind has another spelling."""

    def __init__(self, *, mode: str, input_frames: float, max_neighbors: int = 5):
        assert (mode, input_frames) == ("image", float("inf"))
        super().__init__(size=8)


def test_a_users_class_keeps_its_own_keys_and_values(lab):
    assert issubclass(OwnValues, Dataset)
    data = f"datasets={{train: {{kind: {__name__}.OwnValues, mode: image, input_frames: .inf}}}}"
    assert (
        lab.train(data, put("model", {"kind": "tests.support.kinds.Mlp", "optim": OPTIM})).yaml("status.yaml")["update"]
        == 4
    )
    assert "is a key of every dataset, so it would not reach" in lab.refused(data, "datasets.train.max_neighbors=7")


def test_our_own_recipes_and_pages_use_the_plain_names():
    files = [*ROOT.glob("yamls/*.yaml"), *ROOT.glob("docs/*.md"), ROOT / "README.md", *ROOT.glob("src/**/*.j2")]
    # Stored names and the keys of static_config.yaml stay as they were released.
    earlier = {*ALIASES, *SPELLINGS.keys} - {"shapenet_car", "lagrangian_dataset"}
    for file in (file for file in files if file.name not in ("upt.md", "kinds.md")):
        assert earlier & set(re.findall(r"\w[\w.]*\w", file.read_text())) == set(), file
