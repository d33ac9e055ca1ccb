"""Transient flows, against what UPT itself produced."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from eddyform import Points
from eddyform.batch.graphs import connect
from eddyform.store.checkpoints import Checkpoints
from eddyform.tasks.rollout import RolloutSettings
from tests.support.lab import Run, assert_same, callbacks, cb
from tests.support.upt_files import Golden, batch_of, dataset_of


@pytest.fixture(scope="module")
def golden(shared, tmp_path_factory):
    golden, folder = Golden(shared / "upt/golden/cfd"), tmp_path_factory.mktemp("golden")
    for number in range(2):
        case, raw = folder / "v3-10000sims" / f"case_{number}", f"raw{number}"
        case.mkdir(parents=True)
        for name in ("x", "y", "U_init"):
            torch.save(golden.arrays[f"{raw}_{name}"], case / f"{name}.th")
        for step, frame in enumerate(golden.arrays[f"{raw}_frames"]):
            torch.save(frame.clone(), case / f"{step:08d}_mesh.th")
    dataset = dataset_of(
        golden.meta["datasets"]["train"] | {"global_root": str(folder)}, folder, trainer=golden.meta["trainer"]
    )
    batch = batch_of(dataset, golden.meta["dataset_indices"])
    golden.batch = connect(replace(batch, supernodes=golden.arrays["in_supernode_idxs"].sort().values), ["supernodes"])
    golden.load(dataset.spec)
    return golden


def test_the_dataset_and_the_graph(golden):
    batch, edges = golden.batch, golden.batch.edges["supernodes"]
    golden.matches(batch.inputs.values, "in_x")
    golden.matches(batch.inputs.pos, "in_mesh_pos")
    golden.matches(batch.target, "target")
    golden.matches(batch.conditions["timestep"], "in_timestep")
    torch.testing.assert_close(batch.conditions["velocity"], golden.arrays["in_velocity"])
    pairs = torch.stack([batch.supernodes[edges.receivers], edges.senders], dim=1).tolist()
    assert sorted(pairs) == sorted(golden.arrays["in_mesh_edges"].tolist())


def test_the_outputs(golden):
    model, batch = golden.model, golden.batch
    golden.matches(condition := model.condition(batch), "out_condition")
    golden.matches(model.encoder.pool(batch), "out_supernodes")
    golden.matches(now := model.encode(batch, condition), "out_prev_dynamics")
    golden.matches(later := model.process(now, batch, condition), "out_dynamics")
    golden.matches(model(batch), "out_x_hat")
    free = Points(golden.arrays["in_free_query_pos"].flatten(0, 1), None, (9, 9))
    golden.matches(model.decode(later, batch.with_queries(free), condition), "out_free_x_hat")


def test_the_losses(golden):
    golden.losses_match(golden.batch)


@pytest.mark.parametrize("mode", ["image", "latent"])
def test_the_rollouts(golden, mode):
    frames = RolloutSettings(mode=mode.replace("image", "autoregressive")).frames(
        golden.model, golden.spec, golden.batch.at_timestep(torch.zeros(2, dtype=torch.long)), 3
    )
    golden.matches(torch.stack(list(frames), dim=2), f"out_rollout_{mode}")


@pytest.fixture
def example(shared, lab):
    """UPT's own output folder and its data, as a user who moves over has them."""
    shutil.copytree(shared / "upt/run_example", lab.folder / "outputs", copy_function=shutil.copyfile)
    for path in (lab.folder / "outputs", *(lab.folder / "outputs").rglob("*")):
        path.chmod(0o755)
    (lab.folder / "data/v1-2sims").mkdir(parents=True)
    for case in sorted((shared / "data/openfoam_flows").glob("case_*"), key=lambda path: int(path.name[5:]))[:2]:
        (lab.folder / "data/v1-2sims" / case.name).symlink_to(case)
    (lab.folder / "static_config.yaml").write_text("global_dataset_paths: {mesh_dataset: data}")
    return Run(lab.folder / "outputs/stage1/example1")


@pytest.mark.parametrize("mode", ["image", "latent"])
def test_the_correlation_run_file_on_a_checkpoint_of_upt(shared, lab, example, mode):
    values = {
        "stage_id": "example1",
        "version": "v1-2sims",
        "num_input_points": 256,
        "num_input_points_ratio": "none",
        "radius_graph_r": 20.3,
        "radius_graph_max_num_neighbors": 512,
        "num_input_timesteps": 2,
        "checkpoint": "latest",
        "mode": mode,
        "clamp": 0,
        "clamp_mode": "log",
        "norm": "mean0std1",
        "num_supernodes": 32,
        "max_num_timesteps": 9,
    }
    file = shared / "upt/configs/yamls/eval/cfd/correlation/simformer.yaml"
    status, output = lab.main(
        "train", "--hp", file, "--stage_id", "x", "name=x", *(f"vars.{k}={v}" for k, v in values.items())
    )
    assert status == 0, output
    summary, suffix = Run(lab.folder / "outputs/rollout-correlation/x").summary, "/latent" * (mode == "latent")
    # This version has the same two cases in every split, and evaluation is seeded.
    assert len({summary[f"correlation/{split}_rollout{suffix}"] for split in ("train", "valid", "test")}) == 1
    assert summary["param_count/total/frozen"] == example.summary["param_count/total/trainable"]
    assert summary["stage1/loss/online/total/E1"] == example.summary["loss/online/total/E1"]


def test_a_run_of_upt_resumes(lab, example):
    listed = example.yaml("hp_resolved.yaml")["trainer"]["callbacks"]
    spied = callbacks(*listed, cb("tests.support.kinds.Spy"))
    status, output = lab.main(
        "train",
        "--hp",
        example.root / "hp_resolved.yaml",
        "--resume_stage_id",
        "example1",
        spied,
        "--accelerator",
        "cpu",
    )
    assert status == 0, output
    (run,) = (Run(path) for path in example.root.parent.iterdir() if path != example.root)
    first = run.load("spy/9_0.th")["before"]
    assert_same(first, {name: example.weights("latest")[name] for name in first})
    assert {float(value) for (_, _, name), value in run.moments().items() if name == "step"} == {16}
    curve, earlier = run.curve("loss/online/total/E1"), example.yaml("primitive/entries.yaml")["loss/online/total/E1"]
    assert list(curve) == [4, 8, 12, 16] and earlier.items() <= curve.items()
    best = run.load("checkpoints/*.encoder cp=best_model* model.th")["abs_ckpt"]["update"]
    assert best == min(curve, key=curve.get)
    keys = {key for key in example.summary if not key.endswith(("/min", "/max", "/last", "/last10", "/last50"))}
    assert keys <= run.summary.keys()


def test_an_average_of_upt_loads_without_its_code(example):
    stored = Checkpoints(example.root / "checkpoints").read("cfd_simformer_model.latent", "E2_U8_S32", "ema=0.9 model")
    assert {f"latent.{name}" for name in stored["state_dict"]} < example.weights("latest").keys()


def test_a_folder_of_upt_has_a_report(lab, example):
    assert lab.main("report", example.root, "-o", "page.html")[0] == 0
    assert f"{example.summary['loss/online/total/E1']:.4g}" in (lab.folder / "page.html").read_text()


def test_a_run_of_upt_exports_and_evaluates(lab, example):
    assert lab.main("export", example.root, "--ema")[0] == 0
    assert lab.main("predict", "example1.safetensors", "data/v1-2sims/case_0", "--steps", 2, "--format", "npz")[0] == 0
    assert np.isfinite(np.load("predictions/case_0.npz")["U"]).all()
    status, output = lab.main(
        "evaluate", example.root, "--data", "data/v1-2sims", "--stage_id", "x", "--accelerator", "cpu"
    )
    assert status == 0 and Run(lab.folder / "outputs/evaluation/x").yaml("evaluation.yaml")["update"] == 8, output
