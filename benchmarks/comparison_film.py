"""The README's animation: a trained model beside OpenFOAM on coarser meshes."""

from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from PIL import Image
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay

from benchmarks.solved_flows import FRAMES, TEST, Flows, correlations, read_case, run_eddyform, solved_at
from eddyform.generation.scene import Scene
from eddyform.plots.fields import save_animation

_MILLISECONDS, _X, _Y = 200, (-0.47, 0.97), (-0.47, 0.47)
_LEVELS, _COLOURS = 16, 32  # flat areas keep the file small


def write_film(flows: Flows, run: Path, file: Path) -> None:
    """The speed in the first test case. Each panel has its correlation with the truth."""
    case, scene, out = flows.solved(TEST)[0], Scene.of(TEST[0]), flows.folder / "film"
    run_eddyform(
        "predict", run, case, "--frame", 1, "--steps", FRAMES - 1, "--format", "npz", "--out", out, "--overwrite"
    )
    (positions, truth), predicted = read_case(case), np.load(out / f"{case.name}.npz")
    panels = {
        "OpenFOAM": truth,
        "The quickstart": torch.from_numpy(np.dstack([predicted["U"][..., :2], predicted["p"]])),
        "OpenFOAM, half the cells": solved_at(positions, flows.solved(TEST, 0.5)[0]),
        "OpenFOAM, a quarter": solved_at(positions, flows.solved(TEST, 0.25)[0]),
    }
    canvas = FigureCanvasAgg(figure := Figure(figsize=(7.2, 5.3), dpi=90, layout="constrained"))
    style = {
        "origin": "lower",
        "extent": (*_X, *_Y),
        "cmap": colormaps["viridis"].resampled(_LEVELS),
        "vmin": 0,
        "vmax": 2 * scene.inflow,
    }
    drawn, pixels = [], np.meshgrid(np.linspace(*_X, 330), np.linspace(*_Y, 215))
    for axes in figure.subplots(2, 2).flat:
        drawn.append(axes.imshow(np.zeros(pixels[0].shape), **style))
        for each in scene.obstacles:
            axes.add_patch(Ellipse((each.x, each.y), 2 * each.a, 2 * each.b, angle=np.degrees(each.angle), color="w"))
        axes.set(aspect="equal", xticks=[], yticks=[], xlim=_X, ylim=_Y)
    triangles = Delaunay(positions)
    curves, pictures = [correlations(frames, truth, positions) for frames in panels.values()], []
    for step in range(1, FRAMES):
        for (title, frames), colours, curve in zip(panels.items(), drawn, curves, strict=True):
            colours.set_data(LinearNDInterpolator(triangles, frames[step, :, :2].norm(dim=1))(*pixels))
            note = f"step {step} of {FRAMES - 1}" if frames is truth else f"correlation {curve[step - 1]:.2f}"
            colours.axes.set_title(f"{title}: {note}", fontsize=10, loc="left")
        canvas.draw()
        figure.set_layout_engine("none")
        pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB").quantize(_COLOURS))
    save_animation(pictures, file, _MILLISECONDS)
