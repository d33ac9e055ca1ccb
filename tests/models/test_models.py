"""What holds for every model, and the baselines' own parts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import eddyform
from eddyform import Batch, DataSpec, Points
from eddyform.core.seeding import seeded
from eddyform.engine.parts import load_weights
from eddyform.geometry.grid import Grid
from eddyform.layers.convolutions import SpectralConvolution
from eddyform.models.contract import offers_of
from eddyform.models.interpolation import InterpolatingDecoder, InterpolatingEncoder
from eddyform.models.latent import SpotBlock
from eddyform.models.transolver import SliceBlock
from eddyform.models.unet import Unet
from tests.support.lab import Run, assert_same
from tests.support.simulations import (
    BLOCK,
    FNO,
    GNS,
    LIBRARY_FNO,
    LOCAL,
    OFF_GRID,
    ONTO_GRID,
    OPTIM,
    POOLING,
    TRANSFORMER,
    local_upt,
    on_waves,
    surrogate,
    write_particles,
    write_waves,
)
from tests.support.upt_files import batch_of, dataset_of, recipe

PERCEIVER = {"kind": "decoders.cfd_transformer_perceiver", "depth": 1, **BLOCK}
TIMESTEP = {"kind": "conditioners.timestep_conditioner_pdearena", "dim": 4}
TOKENS = {"num_latent_tokens": 3, "perc_dim": 16, "perc_num_attn_heads": 2, "enc_depth": 1}
UNET = {"kind": "latent.unet", "dim": 8, "depth": 2}
FROM_SHAPE, TO_SHAPE = (
    {"kind": "encoders.rans_perceiver", "num_output_tokens": 4, **BLOCK},
    {"kind": "decoders.rans_perceiver", **BLOCK},
)
CONVNEXT = {"kind": "encoders.rans_grid_convnext", "patch_size": 2, "dims": [8, 16], "depths": [1, 1]}
GINO = {"kind": "encoders.cfd_gino", "dim": 8}, FNO, {"kind": "decoders.cfd_gino", "hidden_dim": 8}
TRANSOLVER = {"kind": "transolver_model", "depth": 2, "num_slices": 4, "optim": OPTIM, **BLOCK}
MODELS = {
    "flows upt": surrogate(POOLING | TOKENS, TRANSFORMER, PERCEIVER, conditioner=TIMESTEP),
    "flows local": local_upt(point_skip=True, residual_output=True),
    "flows spots": local_upt() | {"latent": LOCAL},
    "flows fno": surrogate(ONTO_GRID, FNO, OFF_GRID, conditioner=TIMESTEP),
    "flows unet": surrogate(ONTO_GRID, UNET, OFF_GRID, conditioner=TIMESTEP),
    "flows pdearena": surrogate(
        ONTO_GRID, {"kind": "latent.unet_pdearena_model", "dim": 2}, OFF_GRID, conditioner=TIMESTEP
    ),
    "flows gino": surrogate(*GINO, conditioner=TIMESTEP),
    "flows transolver": TRANSOLVER | {"residual_output": True},
    "cars transolver": TRANSOLVER | {"position_cycles": 2},
    "cars perceiver": surrogate(FROM_SHAPE, TRANSFORMER, TO_SHAPE),
    "cars sdf": surrogate(None, TRANSFORMER, TO_SHAPE, grid_encoder=CONVNEXT, mesh_encoder=FROM_SHAPE),
    "cars fno": surrogate(None, LIBRARY_FNO, OFF_GRID),
    "cars unet": surrogate(None, {"kind": "latent.unet_gino_model", "dim": 16, "depth": 2}, OFF_GRID),
    "cars gino": surrogate({"kind": "encoders.rans_gino_sdf", "dim": 8}, LIBRARY_FNO, GINO[2]),
    "velocities upt": surrogate(
        POOLING | TOKENS, TRANSFORMER, {"kind": "decoders.lagrangian_perceiver", **BLOCK}, conditioner=TIMESTEP
    ),
    "acceleration gns": GNS,
}


def write_cars(folder):
    generator = torch.Generator().manual_seed(0)
    for number in range(4):
        (car := folder / f"preprocessed/param0/{number}").mkdir(parents=True)
        shapes = {"mesh_points": (20 + number, 3), "pressure": (20 + number,), "sdf_res8": (8, 8, 8)}
        for name, shape in shapes.items():
            torch.save(torch.rand(shape, generator=generator), car / f"{name}.th")


def dataset_for(family, flows, folder):
    search = {"radius_graph_r": 40, "radius_graph_max_num_neighbors": 3}
    if family == "flows":
        node = {"kind": "cfd_dataset", "version": "tiny", "global_root": str(flows), "num_input_timesteps": 2}
        return dataset_of(node | search | {"num_supernodes": 6, "grid_resolution": 16}, folder)
    if family == "cars":
        write_cars(folder)
        node = {"kind": "shapenet_car", "global_root": str(folder), "grid_resolution": 8, "concat_pos_to_sdf": True}
        return dataset_of(node | search | {"num_input_points_ratio": [0.5, 1], "num_query_points_ratio": 0.7}, folder)
    write_particles(folder / "data")
    node = {"kind": "lagrangian_dataset", "path": str(folder / "data"), "target": family, "n_supernodes": 6}
    return dataset_of(node | {"radius_graph_max_num_neighbors": 3}, folder)


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(name, flows, tmp_path):
    with seeded(0):
        dataset = dataset_for(name.split()[0], flows, tmp_path)
        model = recipe("model", MODELS[name]).build({"spec": dataset.spec}).eval()
        for parameter in model.parameters():  # gates start at zero, which would hide whole blocks
            parameter += 0.1 * torch.randn_like(parameter)
    indices = [len(dataset) - 1, 0, len(dataset) // 2]
    alone = [model(batch_of(dataset, [index])) for index in indices]
    assert len({len(rows) for rows in alone}) > 1 and all(rows.std(dim=0).min() > 1e-4 for rows in alone)
    torch.testing.assert_close(model(batch_of(dataset, indices)), torch.cat(alone), rtol=1e-4, atol=1e-5)
    assert offers_of(model).independent_queries == ("gns" not in name)
    if offers_of(model).independent_queries:
        batch = batch_of(dataset, indices[:1])
        a_few = model(batch.with_queries(batch.queries.leading((3,))))
        torch.testing.assert_close(a_few, alone[0][:3], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("steady", [True, False], ids=["steady", "transient"])
@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("name", ["fno", "unet", "upt", "transolver"])
def test_regular_grids(lab, name, ndim, steady):
    folder = write_waves(lab.folder / "data", frames=1 if steady else 4, ndim=ndim, side={1: 21, 2: 7, 3: 5}[ndim])
    conditioner = {"kind": "conditioners.parameters", "dim": 4}
    latent = {"fno": FNO, "unet": UNET}.get(name)
    model = surrogate(ONTO_GRID, latent, OFF_GRID, conditioner=conditioner) if latent else local_upt()
    model = TRANSOLVER if name == "transolver" else model
    run = lab.train(*on_waves(folder, model, steady=steady), "trainer.max_updates=24", "trainer.log_every_n_updates=6")
    first, *_, last = run.curve("loss/online/total/U6").values()
    assert last < first and ("loss/roll/rollout" in run.summary) != steady


def at(positions, grid):
    points = Points(torch.tensor(positions), None, (len(positions),))
    return Batch(points, points, points.pos, grid=grid)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_grid_that_holds_its_own_coordinates_gives_each_query_its_position(ndim):
    grid = Grid((5, 7, 4)[:ndim], ((0, 200), (0, 300), (-50, 50))[:ndim])
    decoder = InterpolatingDecoder(spec=DataSpec(fields=("a",), bounds=grid.bounds, grid=grid), input_dim=ndim)
    batch = at([[50.0, 240, 35][:ndim], [200.0, 0, -50][:ndim]], grid)
    torch.testing.assert_close(decoder.sample(grid.positions().reshape(1, *grid.shape, ndim), batch), batch.queries.pos)


def test_weights_from_upt_keep_the_reversed_axes_that_they_were_trained_with(caplog):
    grid = Grid((32, 48), ((0, 200), (0, 300)))
    decoder = InterpolatingDecoder(spec=DataSpec(fields=("a",), bounds=grid.bounds, grid=grid), input_dim=2)
    load_weights(decoder, {k: v for k, v in decoder.state_dict().items() if k != "axes_reversed"}, "the file")
    state = grid.positions().reshape(1, 32, 48, 2)
    assert decoder.sample(state, at([[50.0, 240]], grid))[0].tolist() == pytest.approx([161.9, 73.4], abs=0.1)
    assert "axes reversed" in caplog.text


def test_interpolating_onto_a_grid_weighs_by_inverse_squared_distance():
    grid = Grid((2,), ((0, 10),))
    encoder = InterpolatingEncoder(spec=DataSpec(fields=("a",), bounds=grid.bounds, grid=grid), dim=1)
    encoder.proj = torch.nn.Identity()
    batch = at([[1.0], [2], [4], [10]], grid)
    batch = replace(batch, inputs=replace(batch.inputs, values=torch.tensor([[1.0], [2], [3], [7]])))
    assert encoder(batch, None).flatten().tolist() == pytest.approx([(1 + 2 / 4 + 3 / 16) / (1 + 1 / 4 + 1 / 16), 7])


@pytest.mark.parametrize("ndim", [1, 2, 3])
@torch.no_grad()
def test_a_spectral_convolution_gives_the_same_function_at_any_resolution(ndim):
    def on(side):
        pos = Grid((side,) * ndim, ((0, 1 - 1 / side),) * ndim).positions()
        waves = (2 * torch.pi * pos @ torch.tensor([[1.0, 0], [-1, 1], [1, 1]])[:ndim] + 0.3).sin()
        return layer(waves.T.reshape(1, 2, *[side] * ndim), None)

    with seeded(0):
        layer = SpectralConvolution(ndim=ndim, dim=2, modes=2, cond_dim=None)
    torch.testing.assert_close(on(12)[(..., *[slice(None, None, 2)] * ndim)], on(6))


def test_a_3d_unet_has_true_gradients_under_bf16():
    grid, gradients = Grid((4,) * 3, ((0, 1),) * 3), []
    with seeded(0):
        model = Unet(spec=DataSpec(fields=("a",), bounds=grid.bounds, grid=grid), input_dim=1, cond_dim=None, dim=8)
        state = torch.randn(8, 4, 4, 4, 1)
    for enabled in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            loss = model(state, None, None).float().square().mean()
        gradients.append(torch.cat([each.flatten() for each in torch.autograd.grad(loss, model.parameters())]))
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[1].norm()


def test_a_baseline_is_scored_on_all_of_its_points(lab):
    run = lab.train(*on_waves(write_waves(lab.folder / "data"), surrogate(ONTO_GRID, FNO, OFF_GRID), grid_resolution=6))
    saved = run.load("pred/*")
    losses = [
        float((own - true).square().mean()) for own, true in zip(saved["prediction"], saved["target"], strict=True)
    ]
    assert run.summary["loss/test/total"] == pytest.approx(sum(losses) / 6)


def test_the_library_fno_resumes_exactly(lab):
    model = surrogate(ONTO_GRID, LIBRARY_FNO, OFF_GRID)
    overrides = on_waves(write_waves(lab.folder / "data"), model, grid_resolution=6)
    lab.train(*overrides, "trainer.stop_at_update=2", id="a")
    assert_same(lab.train(*overrides, "--resume", "auto", id="a").weights(), lab.train(*overrides).weights())


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (surrogate(ONTO_GRID, TRANSFORMER, OFF_GRID), {"grid_resolution": 4}, "gives a grid, but the latent takes"),
        (surrogate(ONTO_GRID, FNO, OFF_GRID), {}, "Set grid_resolution"),
        (local_upt() | {"encoder": POOLING | TOKENS}, {"num_supernodes": 8}, "without num_latent_tokens"),
        (GNS, {}, "target: acceleration"),
    ],
)
def test_parts_that_do_not_fit(lab, model, keys, message):
    assert message in lab.refused(*on_waves(write_waves(lab.folder / "data"), model, **keys))


@torch.no_grad()
def test_physics_attention_is_the_papers_equations_one_head_and_slice_at_a_time():
    with seeded(0):
        block, points = SliceBlock(dim=6, heads=2, slices=3), torch.randn(9, 6)
    keys, values = block.proj(block.norm1(points)).chunk(2, dim=1)
    heads = []
    for key, value, sharpness in zip(keys.chunk(2, dim=1), values.chunk(2, dim=1), block.log_sharpness, strict=True):
        weights = block.to_slices(key * sharpness.exp()).softmax(dim=1)
        tokens = torch.stack([(own[:7, None] * value[:7]).sum(dim=0) / own[:7].sum() for own in weights.T])
        q, k, v = block.qkv(tokens).chunk(3, dim=1)
        heads.append(weights @ ((q @ k.T / 3**0.5).softmax(dim=1) @ v))
    mixed = points + block.out(torch.cat(heads, dim=1))
    found = block(points[None], torch.tensor([[1.0] * 7 + [0]]))[0]  # one point pads, and one only asks
    torch.testing.assert_close(found, mixed + block.mlp(block.norm2(mixed)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("ndim", "dim"), [(1, 8), (2, 16), (3, 4)])
@torch.no_grad()
def test_a_token_sees_the_gaussian_mean_around_its_spot_wherever_the_origin_is(ndim, dim):
    with seeded(0):
        block, tokens, pos = SpotBlock(dim, heads=2, ndim=ndim), torch.randn(20, dim), 3 * torch.rand(20, ndim)
    heads = []
    for aim, values in zip(block.aim(tokens).chunk(2, dim=1), block.values(tokens).chunk(2, dim=1), strict=True):
        weights = (-2 * aim[:, -1:].exp() * torch.cdist(pos + aim[:, :-1], pos) ** 2).exp()
        heads.append(weights @ values / weights.sum(dim=1, keepdim=True))
    for origin in (0, 10):
        torch.testing.assert_close(
            block.look(tokens[None], pos[None] + origin)[0], torch.cat(heads, dim=1), rtol=0, atol=1e-3
        )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_recipe_for_rollouts_resumes_exactly_and_predicts_as_it_was_trained(lab, precision):
    model = local_upt(residual_output=True) | {"latent": LOCAL, "optim": OPTIM | {"kind": "muon"}}
    overrides = on_waves(folder := write_waves(lab.folder / "data"), model, supernode_selection="spread")
    overrides += ["trainer.unroll={mode: latent, steps: 3, ramp_updates: [1, 3], from_start: 0.5}"]
    overrides += ["datasets.train.augmentation={reflect: [x], rotate: 20}", f"trainer.precision={precision}"]
    lab.train(*overrides, "trainer.stop_at_update=2", id="first")
    run = lab.train(*overrides, "--resume", "auto", id="first")
    assert_same(run.weights(), lab.train(*overrides).weights())
    case, trained = np.load(folder / "case_0.npz"), eddyform.load(run.root, device="cpu")
    state = case["pos"], {"U": case["U"][0], "p": case["p"][0], "wall": case["wall"]}, {"speed": 1}
    usual, latent, image = (trained.rollout(*state, steps=2, latent=each)["U"] for each in (None, True, False))
    assert np.array_equal(usual, latent) and not np.array_equal(usual, image)
    assert lab.main("evaluate", run.root, "--data", folder, "--stage_id", "e")[0] == 0
    assert Run(lab.folder / "outputs/evaluation/e").summary["loss/data_rollout/rollout/latent"] > 0
