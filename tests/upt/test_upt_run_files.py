"""UPT's run files, unchanged and from their own folder. `make test-upt` runs all, and CI one per model."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from eddyform import DataSpec
from eddyform.batch.spec import Motion
from eddyform.config.document import load_document
from eddyform.geometry.grid import Grid
from eddyform.upt.car_preprocessing import CAR_DOMAIN
from tests.support.lab import ROOT, Run
from tests.support.upt_files import recipe

CAR_SDF = "shapenetcar/upt/dim768_seq1024sdf512_cnext_lr5e4_sd02_reprcnn_grn_grid"
CAR_PERCEIVER = "shapenetcar/upt/e1000_lr5e4_perc_dim1024_seqlen64_subsam08to1_truncnormal_sd03unif_wd5_uselastnorm"
FLOWS = {
    "upt": ("sim10k/upt/e100_lr5e5_{}_lat512_fp32", 7_669_891, 17_188_035, 68_475_267),
    "fno": ("sim10k/fno/e100_lr1e4_mse_{}_decclamp", 7_524_995, 16_733_743, 66_375_475),
    "gino": ("sim10k/gino/e100_lr1e4_mse_{}_decclamp", 7_595_331, 16_891_471, 67_004_275),
    "unet": ("sim10k/unet/e100_lr1e4_mse_{}_decclamp", 7_502_199, 19_166_487, 67_911_267),
}
# UPT's file, its number of parameters, and our recipe of the same model with its overrides.
COUNTED = [
    *(
        (pattern.format(size), count, f"flows_{model} vars.size={size}")
        for model, (pattern, *counts) in FLOWS.items()
        for size, count in zip(("8M", "17M", "68M"), counts, strict=True)
    ),
    ("lagrangian/tgv2d", 12_624_772, "particles_upt"),
    ("lagrangian/tgv3d", 12_625_350, "particles_upt vars.name=tgv3d"),
    (CAR_PERCEIVER, 189_011_969, "cars_upt"),
    (f"{CAR_SDF}32", 164_298_049, "cars_upt_sdf"),
    ("shapenetcar/unet_interp/grid32/e1000_lr1e3_unet64_concatpos", 16_329_609, "cars_unet"),
]
ONE_PER_MODEL = {
    *(pattern.format("8M") for pattern, *_ in FLOWS.values()),
    *("lagrangian/tgv2d", CAR_PERCEIVER, f"{CAR_SDF}32"),
    "shapenetcar/unet_interp/grid32/e1000_lr1e3_unet64_concatpos",
    "shapenetcar/fno_interp/grid32/e1000_lr1e3_fno64x16",
    "shapenetcar/gino_encdec/grid32/e1000_lr1e3_encdec384_fno64x16",
}
OTHERS = {name for name, *_ in COUNTED} - ONE_PER_MODEL | {
    *("sim10k/fno/e100_lr2e5_mse_68M_decclamp_lion", "sim10k/upt/e100_lr5e5_68M_mse_lion_rec16k_lat512"),
    *(f"{CAR_SDF}{size}" for size in (48, 64)),
    *(f"shapenetcar/unet_interp/grid{size}/e1000_lr1e3_unet64_concatpos" for size in (48, 64)),
    *(f"shapenetcar/gino_encdec/grid{size}/e1000_lr1e3_encdec384_fno64x{size // 2}" for size in (48, 64)),
    *("shapenetcar/fno_interp/grid48/e1000_lr1e3_fno64x24", "shapenetcar/fno_interp/grid64/e1000_lr5e4_fno64x24"),
}
EVALUATIONS = {"upt": "simformer", "fno": "interpolated", "unet": "interpolated", "gino": "gino"}


def spec_for(name):
    if name.startswith("sim10k"):
        bounds = ((0, 200), (0, 300))
        own = {"history": 2, "num_timesteps": 99, "parameters": ("velocity",), "grid": Grid((64, 64), bounds)}
        return DataSpec(fields=("ux", "uy", "p"), bounds=bounds, **own)
    if name.startswith("lagrangian"):
        axes = tuple("xyz"[: int(name[-2])])
        motion = Motion(predicts="velocities", stride=10, acceleration=None, spacing=1, frame_time=1)
        return DataSpec(fields=axes, bounds=((0, 200),) * len(axes), history=2, motion=motion)
    bounds = ((0, 200),) * 3
    return DataSpec(fields=("pressure",), bounds=bounds, history=0, grid=Grid((32,) * 3, bounds), grid_channels=4)


def count_parameters(file, overrides, spec):
    node = load_document(file, overrides).plain()["model"]
    with torch.device("cpu" if "grid_encoder" in node else "meta"):  # kappamodules' ConvNeXt reads a tensor
        model = recipe("model", node).build({"spec": spec})
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(("name", "count", "ours"), COUNTED, ids=[row[2] for row in COUNTED])
def test_the_numbers_of_parameters(shared, name, count, ours):
    assert count_parameters(shared / f"upt/configs/yamls/{name}.yaml", (), spec_for(name)) == count
    file, *overrides = ours.split()
    assert count_parameters(ROOT / f"yamls/paper/{file}.yaml", overrides, spec_for(name)) == count


def test_every_training_file_passes_the_check(shared, lab, monkeypatch):
    monkeypatch.chdir(shared / "upt/configs")
    files = [file for file in Path("yamls").rglob("*.yaml") if "eval" not in file.parts]
    assert {str(file.relative_to("yamls").with_suffix("")) for file in files} == ONE_PER_MODEL | OTHERS
    assert len(files) == 29
    for file in files:
        status, output = lab.main("train", "--hp", file, "--check")
        assert status == 0, output


@pytest.fixture(scope="module")
def machine(shared, tmp_path_factory):
    """A static_config.yaml for small data in UPT's layouts. The cars' distances and the 3D particles are made up."""
    root, data = tmp_path_factory.mktemp("upt_data"), shared / "data"
    (root / "v3-10000sims").symlink_to(data / "openfoam_flows")
    (root / "2D_TGV_2500_10kevery100").symlink_to(data / "sph_tgv2d")
    _add_an_axis(data / "sph_tgv2d", root / "3D_TGV_8000_10kevery100")
    for car in (data / "shapenet_car_mini/preprocessed/param0").iterdir():
        (folder := root / "preprocessed/param0" / car.name).mkdir(parents=True)
        for file in car.iterdir():
            (folder / file.name).symlink_to(file)
        for size in (32, 48, 64):
            distances = Grid((size,) * 3, CAR_DOMAIN).positions().norm(dim=1) - 1
            torch.save(distances.reshape(size, size, size), folder / f"sdf_res{size}.th")
    paths = dict.fromkeys(("mesh_dataset", "shapenet_car", "lagrangian_dataset"), str(root))
    (root / "static_config.yaml").write_text(json.dumps({"global_dataset_paths": paths}))
    return root / "static_config.yaml"


def _add_an_axis(source, folder):
    folder.mkdir()
    metadata = json.loads((source / "metadata.json").read_text())
    for key in ("bounds", "periodic_boundary_conditions", "vel_mean", "vel_std", "acc_mean", "acc_std"):
        metadata[key] = [*metadata[key][:2], metadata[key][0]]
    (folder / "metadata.json").write_text(json.dumps(metadata | {"dim": 3}))
    for file in source.glob("*.h5"):
        with h5py.File(file) as old, h5py.File(folder / file.name, "w") as new:
            for name, group in old.items():
                flat = group["position"][:]
                new[f"{name}/position"] = np.concatenate([flat, np.roll(flat[..., :1], 100, axis=1)], axis=2)
                new[f"{name}/particle_type"] = group["particle_type"][:]


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=[pytest.mark.slow, pytest.mark.upt_files]) for name in sorted(ONE_PER_MODEL)),
        *(pytest.param(name, marks=pytest.mark.upt_files) for name in sorted(OTHERS)),
    ],
)
def test_a_smoke_test_and_the_evaluations_of_its_weights(shared, lab, machine, monkeypatch, name):
    def train(file, stage_id, *arguments):
        places = ("--static_config", machine, "--output_path", lab.folder, "--stage_id", stage_id)
        status, output = lab.main("train", "--hp", f"yamls/{file}.yaml", *places, *arguments)
        assert status == 0 and "STAND-IN" not in output, output
        return Run(next(lab.folder.glob(f"*/{stage_id}")))

    monkeypatch.chdir(shared / "upt/configs")
    run = train(name, "trained", "--testrun")
    assert np.isfinite(run.summary["loss/online/total/E1"]) and "last" in run.tags()
    if not (name.startswith("sim10k") and "8M" in re.split("[_/]", name)):
        return
    values = {"stage_id": "trained", "checkpoint": "last", "version": "v3-10000sims", "num_input_timesteps": 2}
    values |= {"num_input_points": 512, "num_input_points_ratio": "none", "max_num_timesteps": 5, "mode": "latent"}
    values |= {"radius_graph_r": 5, "radius_graph_max_num_neighbors": 32, "num_supernodes": 32, "grid_resolution": 64}
    values |= {"norm": "mean0std1q25", "clamp": 0, "clamp_mode": "log"}
    for score, key in (("loss", "loss/test/total"), ("correlation", "correlation/test_rollout")):
        file = f"eval/cfd/{score}/{EVALUATIONS[name.split('/')[1]]}"
        text = Path(f"yamls/{file}.yaml").read_text()
        overrides = [f"vars.{variable}={value}" for variable, value in values.items() if f"vars.{variable}}}" in text]
        summary = train(file, score, "--mindatarun", "name=x", *overrides).summary
        assert np.isfinite(summary[key if key in summary else f"{key}/latent"])
        assert summary["param_count/total/frozen"] == run.summary["param_count/total/trainable"]
