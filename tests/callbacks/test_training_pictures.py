"""The pictures of a run show the cells of each sample's own case."""

import numpy as np
import pytest
from PIL import Image

from eddyform.datasets.dataset import Dataset
from tests.support.lab import callbacks, cb, put, scaling

pytest.importorskip("pyvista")
HOLE = 187  # the grey of a hole


def write_case(file, slot):
    """A 10 x 5 lattice without the cell at x = ``slot``. All points are there, so only the cells tell of it."""
    index = np.arange(66).reshape(11, 6)
    cells = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1).reshape(-1, 4)
    pos = np.argwhere(index >= 0).astype(float)
    np.savez(file, pos=pos, quads=np.delete(cells, 5 * slot + 2, axis=0), p=np.arange(1, 4)[:, None] * pos[:, 0] + slot)


def test_stills_and_films_have_the_hole_of_their_own_case(lab):
    folder = lab.folder / "data"
    folder.mkdir()
    for number, slot in enumerate((1, 3, 7)):
        write_case(folder / f"case{number}.npz", slot)
    data = {"kind": "simulation_dataset", "path": str(folder), "split_sizes": [1, 0, 2], "layout": {"cells": "quads"}}
    last = {"split": "test", "dataset_wrappers": [{"kind": "subset_wrapper", "indices": [-1]}]}
    datasets = {"train": data, "test": data | last, "roll": data | last | {"input_frames": "whole_trajectory"}}
    nodes = cb("error_callback", "E1", dataset_key="test"), cb("rollout_gif_callback", "E1", dataset_key="roll")
    trainer = "trainer.max_epochs=0", "trainer.effective_batch_size=1"
    run = lab.train(put("datasets", datasets), scaling(0.8), *trainer, callbacks(*nodes))
    for pattern in ("pictures/*.png", "rollout/*.gif"):
        (file,) = run.root.glob(pattern)
        with Image.open(file) as picture:
            is_hole = (np.asarray(picture.convert("RGB"))[54:204, 16:316] == HOLE).all(axis=2)
        assert is_hole[60:90, 210:240].all() and is_hole.sum() == 30 * 30


def test_a_dataset_may_keep_data_of_its_own_under_the_name_mesh():
    class Own(Dataset):
        def __init__(self):
            self.mesh = np.zeros((4, 2))

        def __len__(self):
            return 1

        def sample(self, index, draw):
            pytest.fail("asking for the mesh must not draw a sample")

    assert Own().case_mesh(0) is None
