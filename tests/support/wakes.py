"""Fields in time around a cylinder, with a closed form and with boundaries that have files of their own."""

import json

import numpy as np

from tests.support.lab import put
from tests.support.shapes import circle, ring
from tests.support.simulations import OPTIM

OUTER, PERIOD = 4.0, 8.0
LAYOUT = {
    "files": "volume_*.vtu",
    "regions": {"cylinder": {"files": "wall_*.vtp", "role": "wall"}, "far": {"files": "far_*.vtp", "role": "inlet"}},
}
BOUNDARIES = {"cylinder": {"U": 0}, "far": {"U": "from_files"}}


def gust(step, phase=0.0):
    return 1 + 0.3 * np.sin(2 * np.pi * step / PERIOD + phase)


def pulsing(points, radius, speed, step, phase=0.0):
    """The velocity [N, 3], which is 0 on the cylinder and the gust on the outer circle, and the pressure [N]."""
    distances = np.linalg.norm(points, axis=1)
    along = speed * gust(step, phase) * np.log(distances / radius) / np.log(OUTER / radius)
    across = 0.2 * along * np.log(OUTER / distances) * points[:, 0] * points[:, 1] / distances**2
    pressure = -(speed**2) * (gust(step, phase) * points[:, 0] / distances + 0.1 * np.sin(step + distances))
    return np.column_stack([along, across, 0 * along]), pressure


def write_wakes(folder, cases=6, frames=6, first=0, *, around=24):
    made = {}
    for number in range(first, first + cases):
        random = np.random.default_rng(number)
        own = {"radius": random.uniform(0.8, 1.4), "speed": random.uniform(1, 3), "phase": random.uniform(0, 6)}
        (case := folder / f"case_{number}").mkdir(parents=True)
        (case / "parameters.json").write_text(json.dumps({"speed": own["speed"]}))
        parts = {
            "volume_{}.vtu": ring(own["radius"], around, 4 + number % 2),
            "wall_{}.vtp": circle(own["radius"], around),
        }
        for name, dataset in (parts | {"far_{}.vtp": circle(OUTER, around)}).items():
            for step in range(frames):
                dataset.point_data["U"], dataset.point_data["p"] = pulsing(dataset.points, step=step, **own)
                dataset.save(case / name.format(step))
        made[case.name] = own
    return made


def data_node(folder, **keys):
    node = {"kind": "simulation_dataset", "path": str(folder), "layout": LAYOUT, "split_sizes": [4, 0, 2]}
    return node | {"geometry": True, "boundaries": BOUNDARIES, "scales": {"U": "speed", "p": "speed**2"}} | keys


def on_wakes(folder, model, *callbacks, mode="latent", train=None, trainer=None, **keys):
    """Overrides for ``lab.train``: four updates with unrolling, and the ``callbacks`` on whole trajectories."""
    data = data_node(folder, **keys)
    datasets = {"train": data | (train or {}), "roll": data | {"split": "test", "input_frames": "whole_trajectory"}}
    scores = [{"dataset_key": "roll", "every_n_updates": 4, "rollout": {"mode": mode}} | node for node in callbacks]
    loop = {"objective": "fields", "max_updates": 4, "effective_batch_size": 2, "unroll": {"steps": 3, "mode": mode}}
    loop |= {"callbacks": scores} | (trainer or {})
    return [put("datasets", datasets), put("model", {"optim": OPTIM} | model), put("trainer", loop)]


def surrogate(encoder, latent, decoder, **conditioner):
    parts = {"encoder": encoder, "latent": latent, "decoder": decoder}
    return {
        "kind": "surrogate_model",
        "conditioner": {"kind": "conditioners.parameters", "dim": 8} | conditioner,
    } | parts


def unet(**conditioner):
    latent = {"kind": "latent.unet", "dim": 8, "depth": 2}
    return surrogate(
        {"kind": "encoders.grid_interpolation", "dim": 8},
        latent,
        {"kind": "decoders.grid_interpolation"},
        **conditioner,
    )


GRID = {"grid_resolution": 12}
GRAPH = {"kind": "graph_model", "dim": 8, "depth": 1, "levels": 2}
