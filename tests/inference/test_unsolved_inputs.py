"""A case without its results gets the answer of the solved case."""

from pathlib import Path

import numpy as np
import pytest

import eddyform
from tests.support.data_commands import command


@pytest.mark.parametrize("has_point_data", [True, False])
def test_an_unsolved_mesh_is_answered_where_the_solved_one_is(lab, capsys, pv, has_point_data):
    def write(file, width, *, is_solved=True):
        mesh = pv.ImageData(dimensions=(6, 5, 1), spacing=(width, 1, 1)).cast_to_unstructured_grid()
        if is_solved:
            mesh.cell_data["flux"] = mesh.cell_centers().points[:, 0] ** 2
        if is_solved and has_point_data:
            mesh.point_data["potential"] = mesh.points[:, 0] * 0.3
        Path(file).parent.mkdir(exist_ok=True)
        mesh.save(file)
        return mesh

    for number in range(6):
        write(f"slabs/slab_{number}.vtu", 1 + number / 10)
    write("new/a_solved.vtu", 1.25)
    bare = write("new/bare.vtu", 1.25, is_solved=False)
    command(capsys, "init", "slabs")
    small = ("vars.updates=2", "vars.dim=8", "model.depth=1", "trainer.callbacks=[]", "--stage_id", "a")
    command(capsys, "train", "--hp", "slabs.yaml", *small)
    for path, out in (("new", "both"), ("new/bare.vtu", "alone")):
        command(capsys, "predict", "outputs/slabs/a", path, "--format", "npz", "--out", out)
    ending, key = (".cells.npz", "cells/flux") if has_point_data else (".npz", "flux")
    solved, *unsolved = (dict(np.load(stem + ending)) for stem in ("both/a_solved", "both/bare", "alone/bare"))
    assert solved["flux"].size == bare.n_cells
    for answer in unsolved:
        np.testing.assert_equal(answer, solved)
    places = (bare if has_point_data else bare.cell_centers()).points[:, :2]
    answer = eddyform.load("outputs/slabs/a").predict(places, mesh=bare)
    np.testing.assert_allclose(answer[key].ravel(), solved["flux"].ravel(), rtol=1e-4)
