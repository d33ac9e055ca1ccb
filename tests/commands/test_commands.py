import os
import subprocess
import sys

import pytest
import torch
import yaml

from eddyform.config.kinds import REGISTRY
from tests.support.lab import ROOT, Run, assert_same, callbacks, cb, put, updates


@pytest.mark.parametrize("script", ["main_train.py", "main_sbatch.py", "main_run_folder.py"])
def test_help_does_not_import_torch(script):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / script, "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and result.stdout.startswith("usage: eddyform")
    assert not [line for line in result.stderr.splitlines() if line.endswith((" torch", " numpy"))]


@pytest.mark.parametrize(
    ("before", "expected"), [("", "False True True"), ("sys.modules['torch'] = sys", "True True False")]
)
def test_the_collector_pauses_only_in_a_process_that_can_hold_no_tensor_yet(before, expected):
    code = f"""
import gc, sys
from eddyform.core.process import importing_torch
{before}
frozen = gc.get_freeze_count()
with importing_torch():
    inside = gc.isenabled()
print(inside, gc.isenabled(), gc.get_freeze_count() > frozen)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == expected


@pytest.mark.parametrize(
    ("flag", "unused"),
    [
        ("--check", ("torch._dynamo", "scipy", "matplotlib", "PIL", "h5py", "rich", "jinja2", "wandb", "pint")),
        pytest.param("--testrun", ("torch._dynamo", "matplotlib.axes"), marks=pytest.mark.slow),
    ],
    ids=["check", "testrun"],
)
def test_the_quickstart_does_not_import_what_is_slow_and_unused(tmp_path, flag, unused):
    command = [sys.executable, "-X", "importtime", ROOT / "main_train.py", "--hp", "quickstart", flag]
    result = subprocess.run([*command, "--accelerator", "cpu"], capture_output=True, text=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "torch" in imported and imported.isdisjoint(unused), imported & set(unused)


def test_in_a_smoke_test_an_evaluation_keeps_its_share_of_the_updates(lab):
    nodes = [cb("loss", f"U{every}", dataset_key="test", label=f"n{every}") for every in (10, 500, 1000, 2000)]
    _, output = lab.main("train", "--hp", "tiny", "--check", "--mindurationrun", *updates(1000), callbacks(*nodes))
    trainer = yaml.safe_load(output)["trainer"]
    assert [trainer["max_updates"], *(node["every_n_updates"] for node in trainer["callbacks"])] == [6, 1, 3, 6, 1]


def test_check_prints_the_resolved_file_and_touches_nothing(lab):
    status, output = lab.main("train", "--hp", "tiny", "--check", "vars.flows.global_root=/absent", "seed=7")
    resolved = yaml.safe_load(output)
    assert (status, resolved["seed"], resolved["datasets"]["test"]["global_root"]) == (0, 7, "/absent")
    assert [path.name for path in lab.folder.iterdir()] == ["tiny.yaml"]


def test_kinds_lists_everything_and_explains_each(lab):
    listing = lab.main("kinds")[1]
    for role in REGISTRY.roles.values():
        for name in role.kinds:
            assert (f"  {name}(" if name in role.plain_names else f"  {name}: see ") in listing
            assert lab.main("kinds", name)[1].startswith(name)
    assert "keep_last" in lab.main("kinds", "checkpoint")[1]
    assert "dropout" in lab.main("kinds", "tests.support.kinds.Mlp")[1]
    status, output = lab.main("kinds", "emma_callback")
    assert status == 2 and "'ema_callback'" in output


@pytest.mark.xdist_group("recipes")
@pytest.mark.parametrize(
    "recipe",
    [
        *(file.stem for file in sorted(ROOT.glob("yamls/*.yaml"))),
        *(
            pytest.param(f"{f.parent.name}/{f.stem}", marks=pytest.mark.slow)
            for f in sorted(ROOT.glob("yamls/*/*.yaml"))
        ),
    ],
)
def test_shipped_recipes_pass_a_smoke_test_from_an_empty_home(smoke_tested, recipe):
    run = smoke_tested(recipe, "gpu" if torch.cuda.is_available() else "cpu")
    assert run.yaml("status.yaml")["state"] == "finished"


def test_the_run_folder(lab):
    run = lab.train("--name", "first try")
    assert {path.name for path in run.root.glob("[!.]*")} == {
        *("log.txt", "hp_resolved.yaml", "hp_unresolved.yaml", "metrics.jsonl", "status.yaml", "report.html"),
        *("primitive", "checkpoints"),
    }
    assert run.tags() == {"last"}
    assert (run.root / "hp_unresolved.yaml").read_text() == lab.file.read_text()
    curve = run.curve("loss/online/total/E1")
    assert run.yaml("primitive/entries.yaml")["loss/online/total/E1"] == curve
    assert run.summary["loss/online/total/E1/min"] == min(curve.values())
    assert run.summary["loss/online/total/E1/last10"] == pytest.approx(sum(curve.values()) / 2)
    assert run.yaml("primitive/config.yaml")["run_name"] == "first try"
    assert all(
        run.summary[f"profiler/{name}"] > 0 for name in ("data", "forward", "backward", "optimizer", "progress(E1)")
    )
    start = (run.root / "log.txt").read_text().partition("run folder")[0]
    assert all(word in start for word in ("versions/torch", "code/commit", "dist/hostname", "radius_graph_r: 60"))
    lab.file = run.root / "hp_resolved.yaml"
    assert_same(lab.train().weights(), run.weights())


def test_an_existing_folder_is_left_alone(lab):
    run = lab.train(id="mine")
    before = {path: path.read_bytes() for path in run.root.rglob("*") if path.is_file()}
    assert "exists already" in lab.train("seed=1", id="mine", status=1).output
    assert {path: path.read_bytes() for path in run.root.rglob("*") if path.is_file()} == before


def test_each_smoke_flag_shrinks_its_own_thing(lab):
    def shape(*flags):
        big = [
            "model.latent.dim=64",
            "trainer.max_epochs=3",
            "datasets.train.dataset_wrappers=[{kind: repeat, repetitions: 2}]",
        ]
        run = lab.train(*big, "trainer.effective_batch_size=10", *flags)
        summary = run.summary
        return run.weights()["latent.input_proj.proj.bias"].numel(), summary["ds_stats/train/len"], summary["epoch"]

    assert shape() == (64, 40, 3)
    assert shape("--minmodelrun") == (16, 40, 3)
    assert shape("--mindatarun") == (64, 24, 3)
    assert shape("--mindurationrun") == (64, 40, 2)
    assert shape("--testrun") == (16, 24, 2)


def test_a_smoke_test_takes_the_data_there_is_and_keeps_references_working(lab):
    nodes = [
        cb("offline_rollout_mesh_loss", "U500", dataset_key="roll", num_rollout_timesteps=99),
        cb("best_checkpoint", "U500", metric_key="delta/roll/0to99/overall/normalized"),
        cb("best_checkpoint", "E5", metric_key="loss/online/total/E5"),
    ]
    asks = [
        "vars.flows.split_sizes=[800, 100, 100]",
        "vars.flows.max_num_timesteps=100",
        "trainer.log_every_n_epochs=5",
    ]
    run = lab.train(
        "--testrun", "--wandb_mode", "online", "trainer.effective_batch_size=1024", *asks, callbacks(*nodes)
    )
    assert "STAND-IN" not in run.output and not (run.root / "wandb").exists()
    assert run.tags() == {"last", "best_model.delta.roll.0to4.overall.normalized", "best_model.loss.online.total.E1"}


def test_only_testrun_stands_in_for_absent_data(lab):
    assert "USING STAND-IN DATA" in lab.train("vars.flows.version=absent", "--testrun").output
    for flags in ([], ["--mindatarun"]):
        run = lab.train("vars.flows.version=absent", *flags, status=1)
        assert "absent does not exist" in run.output and not run.root.exists()


def test_static_config_names_the_folders_and_data_is_staged(lab):
    static = {
        "account_name": "someone",
        "output_path": "elsewhere",
        "global_dataset_paths": {"mesh_dataset": str(lab.flows)},
        "local_dataset_path": "scratch",
    }
    (lab.folder / "static_config.yaml").write_text(yaml.safe_dump(static))
    lab.train("vars.flows.global_root=none", id="a")
    assert (lab.folder / "scratch/mesh_dataset/tiny/case_6/x.th").is_file()
    (lab.folder / "static_config.yaml").write_text(yaml.safe_dump(static | {"global_dataset_paths": {}}))
    lab.train("vars.flows.global_root=none", "--datasets_were_preloaded", id="b")
    assert_same(*(Run(lab.folder / "elsewhere/s" / name).weights() for name in "ab"))
    (lab.folder / "static_config.yaml").write_text("outputpath: x")
    assert "static_config.yaml:1: outputpath: unknown key. Did you mean 'output_path'?" in lab.refused()


def test_own_dataset_model_and_objective_learn_a_line(lab):
    trainer = {"kind": "tests.support.kinds.Cubed", "weight": 2, "max_epochs": 30, "effective_batch_size": 4}
    model = {"kind": "tests.support.kinds.Scaling", "factor": 0, "optim": {"kind": "adam", "lr": 10}}
    run = lab.train(
        put("datasets", {"train": {"kind": "tests.support.kinds.Line", "size": 16}}),
        put("model", model),
        put("trainer", trainer),
    )
    assert float(run.weights()["layer.weight"]) == pytest.approx(3, abs=0.1)
    assert run.summary["loss/online/total/E1"] == pytest.approx(2 * run.summary["loss/online/cubed/E1"])


def test_a_kappadata_dataset_beside_the_run_file(lab):
    (lab.folder / "my_kd_data.py").write_text(
        "import torch\nfrom kappadata.datasets import KDDataset\n"
        "class Doubling(KDDataset):\n"
        "    def __len__(self): return 8\n"
        "    def getitem_x(self, idx, ctx=None): return ctx.setdefault('x', torch.rand(5, 1))\n"
        "    def getitem_mesh_pos(self, idx, ctx=None): return torch.rand(5, 2)\n"
        "    def getitem_target(self, idx, ctx=None): return 2 * ctx['x']\n"
    )
    arguments = [
        put("datasets", {"train": {"kind": "my_kd_data.Doubling"}}),
        put("model", {"kind": "tests.support.kinds.Scaling", "factor": 0, "optim": {"kind": "sgd", "lr": 64}}),
        put("trainer", {"kind": "cfd_simformer_trainer", "max_epochs": 8, "effective_batch_size": 4}),
    ]
    run = lab.train(*arguments)
    assert float(run.weights()["layer.weight"]) == pytest.approx(2, abs=1e-3)
    assert lab.train(*arguments, "--num_workers", 1).results == run.results


def test_processors_edit_the_resolved_config_once(lab):
    nodes = [{"kind": "tests.support.kinds.Halve", "key": "max_updates"}, {"kind": "tests.support.kinds.rename"}]
    run = lab.train(*updates(6), "my_own_key=renamed", put("processors", nodes))
    resolved = run.yaml("hp_resolved.yaml")
    assert (run.yaml("status.yaml")["update"], resolved["name"], "processors" in resolved) == (3, "renamed", False)


def test_on_finish_hands_the_stage_id_to_the_next_run_file(lab):
    (lab.folder / "next.yaml").write_text("# kept\nvars: {lr: 1e-4, of: '{{stage_id}}'}\nname: {{who}}\n")
    variables = {"who": "second"}
    commands = [
        {"kind": "copy_command", "src": "next.yaml", "dst": "q/{{stage_id}}.yaml"},  # lacks the variable
        {"kind": "copy_command", "src": "next.yaml", "dst": "q/{{who}}.yaml", "variables": variables},
        {
            "kind": "copy_yaml_command",
            "src": "next.yaml",
            "dst": "q/a.yaml",
            "variables": variables,
            "prepend": {"seed": 3},
        },
        {
            "kind": "copy_yaml_command",
            "src": "next.yaml",
            "dst": "q/b.yaml",
            "variables": variables,
            "prepend": {"vars": {"x": "{{stage_id}}"}},
        },
    ]
    lab.train(put("on_finish", commands), "trainer.stop_at_update=1")
    assert not (lab.folder / "q").exists()
    assert "no variable 'who'" in lab.train(put("on_finish", commands), id="abc").output
    filled = "# kept\nvars: {lr: 1e-4, of: 'abc'}\nname: second\n"
    assert (lab.folder / "q/second.yaml").read_text() == filled
    assert (lab.folder / "q/a.yaml").read_text() == f"seed: 3\n{filled}"
    assert yaml.safe_load((lab.folder / "q/b.yaml").read_text())["vars"] == {"x": "abc", "lr": "1e-4", "of": "abc"}


def test_summarizers_take_the_target_where_the_source_is_best(lab):
    series = {"score/valid/a": ["3", "1", "2"], "score/test/a": ["0.2", "0.9", "0.5"], "other": ["7", "8", "9"]}
    stage = [
        cb("best_metric_summarizer", source_key="score/valid/a", target_key="other"),
        cb("group_best_metric_summarizer", source_group="score/valid", target_group="score/test"),
    ]
    summary = lab.train(
        *updates(3),
        callbacks(*(cb("tests.support.kinds.Series", "U1", key=key, values=values) for key, values in series.items())),
        put("stage_summarizers", stage),
        put("summary_summarizers", [cb("best_metric_summary_summarizer", pattern="score/*/a/last")]),
    ).summary
    assert (summary["other/atbest/score/valid/a"], summary["other/atbest/score/valid/a/update"]) == (8, 2)
    assert summary["score/test/a/atbest/score/valid/a"] == 0.9
    assert (summary["score/*/a/last/best"], summary["score/*/a/last/best/key"]) == (0.5, "score/test/a/last")


def test_start_at_epoch_no_shuffling_and_the_environment(lab, monkeypatch):
    monkeypatch.setenv("MY_SETTING", "before")
    trainer = {"kind": "cfd_simformer_trainer", "max_epochs": 3, "start_at_epoch": 2, "effective_batch_size": 2}
    lab.train(
        put("datasets", {"train": {"kind": "tests.support.kinds.Line", "size": 4, "log": "reads"}}),
        put("model", {"kind": "tests.support.kinds.Scaling", "factor": 0, "optim": {"kind": "sgd", "lr": 1}}),
        put("trainer", trainer | {"main_sampler_kwargs": {"shuffle": False}}),
        "env={MY_SETTING: 4}",
    )
    assert (lab.folder / "reads").read_text().splitlines() == [f"2 {index} {index}" for index in range(4)]
    assert os.environ["MY_SETTING"] == "4"
