"""Choosing and sizing an FNO, a U-Net or a UPT for a laptop: for transient cases, and for steady cases on a grid."""

import math

import numpy as np

from eddyform.core.large import announced, spaced_indices, thinned_rows
from eddyform.datasets.fitting.spec import neighbours_per_supernode
from eddyform.geometry.search.point_tree import PointTree
from eddyform.study.boundaries import find_boundaries, mirror_axes
from eddyform.study.choices import Choices
from eddyform.study.power_laws import find_scales
from eddyform.study.study import Study

_MOST_INPUTS, _QUERIES, _MOST_SUPERNODES = 4096, 512, 256
_MOST_CELLS = 64 * 64
_MOST_INPUTS_OF_A_UNET = 8 * _MOST_CELLS  # each cell takes its three nearest points
_POINTS_PER_UPDATE, _LARGEST_BATCH = 4096, 16
_MOST_MODES = {1: 16, 2: 12, 3: 6}  # by dimension
_UNROLLED_STEPS, _UPDATES_WITH_UNROLLING = 16, 1200
_CASES_LOOKED_AT, _FRAMES_LOOKED_AT = 3, 5
_LONG_STEP = 0.05  # the mean squared change in one step, over a frame's variance


def choose_surrogate(study: Study, choices: Choices) -> None:
    """Fill in ``choices`` for a ``surrogate_model`` and its training."""
    points = study.main.points
    if study.grid:
        choices.family, choices.dim = "fno", 32
        choices.fourier_modes = max(min(min(study.grid.shape) // 2, _MOST_MODES[study.spec.ndim]), 1)
        inputs = points
    elif not study.is_steady and study.spec.ndim < 3:
        # Where a grid is affordable, convolutions learn transport far sooner than attention does.
        choices.family, choices.dim = "unet", 16
        choices.grid_resolution = _grid_resolution(study)
        inputs = min(points, _MOST_INPUTS_OF_A_UNET)
    else:
        choices.family, choices.dim = "upt", 48
        inputs = min(points, _MOST_INPUTS)
        fewest = min(case.points for cases in study.splits.values() for case in cases)
        choices.num_supernodes = max(min(_MOST_SUPERNODES, fewest // 4), min(fewest, 4))
        choices.max_neighbors = _neighbour_limit(study, inputs, choices.num_supernodes)
    choices.num_input_points = inputs if inputs < points else None
    choices.num_query_points = _QUERIES if points > _QUERIES and not study.grid else None
    steps = [case.frames - 1 for case in study.training]
    samples = sum(max(count, 1) for count in steps)
    choices.batch_size = min(max(_POINTS_PER_UPDATE // inputs, 2), _LARGEST_BATCH, samples)
    if not study.is_steady:
        choices.input_frames = 2 if min(steps) > 2 else 1
        choices.predicts_change = True
        if not study.grid:
            _choose_for_a_transient_mesh(study, choices, max(steps))


def _choose_for_a_transient_mesh(study: Study, choices: Choices, steps: int) -> None:
    boundaries, patches = find_boundaries(study)
    choices.geometry = boundaries is not None
    choices.boundaries = boundaries or {}
    choices.scales = find_scales(study, patches=patches)
    choices.mirror_axes = mirror_axes(study, patches)
    choices.optimizer = "small_muon"
    # A latent rollout would not see input fields that change.
    if steps > 1 and set(study.spec.input_fields) <= set(study.source.static_channels):
        choices.unrolled_steps = min(steps, _UNROLLED_STEPS)
        choices.updates = _UPDATES_WITH_UNROLLING
        if choices.family == "unet" and study.spec.velocity_fields and _has_long_steps(study):
            choices.input_frames, choices.predicts_change, choices.lr = 1, False, 8e-3


def _grid_resolution(study: Study) -> list[int]:
    """Return a grid of square cells, about half as many as the mesh has points."""
    sides = [high - low for low, high in study.spec.bounds]
    sides = [max(side, max(sides) / 100) for side in sides]
    cells_per_length = (min(study.main.points / 2, _MOST_CELLS) / math.prod(sides)) ** (1 / len(sides))
    return [max(4 * round(side * cells_per_length / 4), 4) for side in sides]


def _neighbour_limit(study: Study, inputs: int, supernodes: int) -> int | None:
    """Return twice the neighbours that the default radius is made for, if the supernodes would average more.

    That radius suits the median point. Where a graded mesh is finer, the radius holds a large share of all ``inputs``,
    and each neighbour costs a pass through the encoder's MLP.
    """
    for case in study.training[:_CASES_LOOKED_AT]:
        points = study.source.positions(case.name)[thinned_rows(case.points, inputs)].double().numpy()
        intended = neighbours_per_supernode(len(points), supernodes, points.shape[1])
        centres = points[thinned_rows(len(points), supernodes)]
        radius = np.median(PointTree(points, intended).closest(centres)[0][:, -1])
        within = np.mean([np.count_nonzero(np.linalg.norm(points - centre, axis=1) <= radius) for centre in centres])
        if within > 2 * intended:
            return max(4 * inputs // supernodes, 2 * intended)
    return None


def _has_long_steps(study: Study) -> bool:
    """Return whether a frame differs so much from the one before that a model should not start from that one."""
    source = study.source
    columns = [source.channels.index(name) for name in study.spec.fields]
    changes = []
    for case in announced(study.examples, "comparing frames", "cases"):
        for step in spaced_indices(source.num_frames(case) - 1, _FRAMES_LOOKED_AT):
            frames = (source.frame(case, step), source.frame(case, step + 1))
            before, after = (frame[thinned_rows(len(frame))][:, columns].double().numpy() for frame in frames)
            varies = after.var(axis=0) > 0
            changes += (np.square(after - before).mean(axis=0)[varies] / after.var(axis=0)[varies]).tolist()
    return bool(changes) and bool(np.median(changes) > _LONG_STEP)
