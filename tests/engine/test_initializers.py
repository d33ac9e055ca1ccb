"""Starting from other weights. tests/engine/test_training.py has the plain use of an earlier run."""

from pathlib import Path

import pytest
import torch

from tests.support.lab import SGD, assert_close, assert_same, callbacks, cb, put, updates

UNTRAINED = ("seed=1", "model.optim.lr=0", *updates(1))


def pretrained(where="model", **keys):
    return put(f"{where}.initializers", [{"kind": "pretrained_initializer", "weights_file": "w.th", **keys}])


def test_a_file_of_weights_for_the_whole_model_or_a_part(lab):
    weights, fresh = lab.train().weights(), lab.train(*UNTRAINED).weights()
    Path("static_config.yaml").write_text("model_path: models")
    Path("models").mkdir()
    torch.save(weights, "models/w.th")
    assert_same(lab.train(*UNTRAINED, pretrained()).weights(), weights)

    latent = {name.replace("latent.", "module."): v for name, v in weights.items() if name.startswith("latent.")}
    torch.save({"net": latent, "epoch": 3}, "models/w.th")
    node = pretrained("model.latent", root_key="net", key_mapping={"module.input_proj": None, "module.": ""})
    loaded = {name: value for name, value in weights.items() if name.startswith("latent.blocks")}
    assert_same(lab.train(*UNTRAINED, node).weights(), fresh | loaded)


@pytest.mark.parametrize(
    ("contents", "keys", "message"),
    [
        (None, {}, "w.th does not exist"),
        ({"epoch": 3}, {}, "Set root_key"),
        ({"nets": {}}, {"root_key": "net"}, "Did you mean 'nets'"),
        ({"head.weight": torch.ones(1)}, {}, "in none of the parts"),
        ({"latent.weight": torch.ones(1)}, {"key_mapping": {"module.": ""}}, "begins with 'module.'"),
        ({"latent.weight": torch.ones(1)}, {}, "does not fit the model"),
    ],
)
def test_a_file_that_does_not_fit(lab, contents, keys, message):
    if contents is not None:
        torch.save(contents, "w.th")
    run = lab.train(pretrained(**keys), status=1)
    assert message in run.output and not run.root.exists()


def test_renaming_and_removing_keys_of_an_earlier_run(lab):
    weights, fresh = lab.train("model.latent.depth=2", id="deep").weights(), lab.train(*UNTRAINED).weights()
    node = {"kind": "previous_run_initializer", "stage_id": "deep", "checkpoint": "last"}
    node |= {"keys_to_remove": ["input_proj.proj.bias"], "patterns_to_remove": ["blocks.0."]}
    node["patterns_to_rename"] = [{"src": "blocks.1.", "dst": "blocks.0."}]
    moved = {name.replace("blocks.1.", "blocks.0."): v for name, v in weights.items() if "latent.blocks.1." in name}
    moved["latent.input_proj.proj.weight"] = weights["latent.input_proj.proj.weight"]
    assert_same(lab.train(*UNTRAINED, put("model.latent.initializers", [node])).weights(), fresh | moved)


def test_layerwise_decay_slows_the_early_blocks(lab):
    decay = put("model.optim.param_group_modifiers", [{"kind": "layerwise_lr_decay", "decay": 0.5}])
    deep = ("model.latent.depth=2", "model.decoder.depth=1")
    seen = lab.train(SGD, decay, *deep, *updates(1), callbacks(cb("tests.support.kinds.Spy"))).load("spy/1_0.th")
    scales = {"latent.input_proj": 1 / 8, "latent.blocks.0": 1 / 4, "latent.blocks.1": 1 / 2}
    scales |= {"decoder.input_proj": 1 / 4, "decoder.blocks.0": 1 / 2}
    for name, before in seen["before"].items():
        scale = next((scale for prefix, scale in scales.items() if name.startswith(prefix)), 1)
        assert_close(seen["after"][name], before - 0.05 * scale * seen["gradients"][name])
