"""Losses that know the mesh, against sums written out in NumPy."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from eddyform import Batch, Points
from eddyform.geometry.mesh import Mesh, mesh_areas
from eddyform.tasks.losses import AreaWeighted, RelativeL2
from tests.support.lab import TEST_CASES, callbacks, cb, put, scaling


def test_relative_l2_is_the_mean_of_each_samples_ratio_of_norms(lab):
    loss = put("trainer.loss_function", {"kind": "relative_l2"})
    run = lab.train(scaling(0.8), loss, callbacks(cb("offline_loss", "E2", dataset_key="test")))
    pairs = [pair for frames in map(lab.normalised, TEST_CASES) for pair in pairwise(frames)]
    ratios = [np.linalg.norm(0.8 * now - later) / np.linalg.norm(later) for now, later in pairs]
    assert run.summary["loss/test/total"] == pytest.approx(np.mean(ratios), rel=1e-4)


def test_relative_l2_has_the_gradient_of_a_norm():
    prediction, target = torch.randn(2, 7, 2, generator=torch.Generator().manual_seed(0))
    points = Points(target, None, (7,))
    RelativeL2()(prediction.requires_grad_(), target, Batch(points, points, target)).mean().backward()
    error = prediction.detach() - target
    torch.testing.assert_close(prediction.grad, error / error.norm() / target.norm())


@pytest.mark.parametrize(("inner", "expected"), [(None, 1 / 3), (RelativeL2(), (1 / 3) ** 0.5)])
def test_area_weights_turn_a_mean_over_a_graded_cloud_into_an_integral(inner, expected):
    """The error is x on the unit square, where the points crowd at x = 0."""
    side = (torch.arange(80) + 0.5) / 80
    pos = torch.cartesian_prod((3**side - 1) / 2, side)
    points, target = Points(pos, None, (len(pos),)), torch.ones(len(pos), 1)
    found = AreaWeighted(loss_function=inner)(target + pos[:, :1], target, Batch(points, points, target)).mean()
    assert float(found) == pytest.approx(expected, rel=0.04) and pos[:, 0].square().mean() < 0.8 / 3


@pytest.mark.parametrize(("on_cells", "areas"), [(True, [1, 3]), (False, [1, 4, 3, 1, 4, 3])])
def test_the_areas_of_a_mesh(on_cells, areas):
    pyvista = pytest.importorskip("pyvista")
    found = mesh_areas(
        Mesh(dataset=pyvista.RectilinearGrid([0.0, 1, 4], [0.0, 1], [0.0]), on_cells=on_cells, axes=(0, 1))
    )
    assert (found / found[0]).tolist() == pytest.approx(areas)


def test_a_run_weighs_by_the_cells_of_its_files(lab):
    pyvista = pytest.importorskip("pyvista")
    (folder := lab.folder / "data/case").mkdir(parents=True)
    for step, values in enumerate(([0.0, 0, 0, 0], [1.0, 2, 1, 2])):
        mesh = pyvista.RectilinearGrid([0.0, 1, 4], [0.0, 1, 2], [0.0]).cast_to_unstructured_grid()
        mesh.cell_data["u"] = values
        mesh.save(folder / f"frame_{step}.vtu")
    data = {"kind": "simulation_dataset", "path": str(folder), "layout": {"series": True}, "num_input_timesteps": 1}
    trainer = {"kind": "fields", "max_epochs": 1, "effective_batch_size": 1}
    losses = [
        lab.train(
            scaling(1.0), put("datasets", {"train": data}), put("trainer", trainer | {"loss_function": {"kind": kind}})
        ).summary["loss/online/total/E1"]
        for kind in ("area_weighted", "mse")
    ]
    assert losses[0] / losses[1] == pytest.approx((1 * 1 + 3 * 4) / 4 / ((1 + 4) / 2), rel=1e-5)
