"""Small simulations with closed forms, and small models of every kind to put on them."""

import json

import h5py
import numpy as np

from tests.support.lab import put

OPTIM = {"kind": "adamw", "lr": 0.01, "lr_scaler": {"kind": "constant"}}
BLOCK = {"dim": 16, "num_attn_heads": 2}
POOLING = {
    "kind": "encoders.cfd_pool_transformer_perceiver",
    **{"gnn_dim": 16, "enc_dim": 16, "enc_depth": 0, "enc_num_attn_heads": 2},
    **{"relative_positions": True, "position_cycles": 2},
}
TRANSFORMER = {"kind": "latent.transformer_model", "depth": 1, **BLOCK}
LOCAL = {"kind": "latent.local_transformer", "depth": 2, **BLOCK}
ONTO_GRID = {"kind": "encoders.cfd_interpolate", "dim": 8, "add_positions": True}
OFF_GRID = {"kind": "decoders.cfd_interpolate"}
FNO = {"kind": "latent.fno_cond_model", "dim": 8, "modes": 2, "depth": 1}
LIBRARY_FNO = {"kind": "latent.fno_gino_model", "dim": 8, "modes": 4, "depth": 1}
GNS = {"kind": "gns_model", "dim": 8, "depth": 2, "optim": OPTIM}


def surrogate(encoder, latent, decoder, **others):
    parts = {"encoder": encoder, "latent": latent, "decoder": decoder} | others
    return {"kind": "surrogate_model", "optim": OPTIM} | {name: part for name, part in parts.items() if part}


def local_upt(**decoder):
    conditioner = {"kind": "conditioners.parameters", "dim": 4}
    decoder = {"kind": "decoders.local_attention", "dim": 16, "position_cycles": 2} | decoder
    return surrogate(POOLING, TRANSFORMER, decoder, conditioner=conditioner)


def wave(pos, speed, times):
    """The fields of a case. The pressure is a small ripple on a large mean."""
    phase = 2 * np.pi * (pos.sum(axis=1) - speed * np.asarray(times)[:, None])
    return {"U": speed * np.stack([np.cos(phase), np.sin(phase)], axis=2), "p": 1e5 + 0.01 * np.sin(phase)}


def write_waves(folder, cases=5, frames=4, ndim=2, side=None):
    """Each case has a mesh of its own, or with ``side`` they share a grid. One frame makes them steady."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(cases):
        pos = np.random.default_rng(number).random((40 + 3 * number, ndim))
        if side:
            pos = np.stack(np.meshgrid(*[np.arange(side) / side] * ndim, indexing="ij"), axis=-1).reshape(-1, ndim)
        speed, times = 1 + 0.1 * number, 0.05 * np.arange(frames)
        arrays = wave(pos, speed, times)
        arrays = {name: values[0] for name, values in arrays.items()} if frames == 1 else arrays | {"time": times}
        np.savez(folder / f"case_{number}.npz", pos=pos, speed=speed, wall=(pos[:, 0] < 0.2) * 1.0, **arrays)
    return folder


def on_waves(folder, model, *, steady=False, **keys):
    """Overrides for ``lab.train``: four updates on the first three cases, and the last two to test."""
    data = {"kind": "simulation_dataset", "path": str(folder), "split_sizes": [3, 0, 2], "input_fields": ["wall"]}
    data |= ({"num_supernodes": 8} if model.get("encoder") == POOLING else {}) | keys
    datasets = {"train": data | ({} if steady else {"num_input_timesteps": 2}), "test": data | {"split": "test"}}
    scores = [{"kind": kind, "dataset_key": "test"} for kind in ("offline_loss", "offline_pred")]
    if not steady:
        datasets["roll"] = data | {"split": "test", "num_input_timesteps": 1e999}
        scores += [
            {"kind": kind, "dataset_key": "roll"} for kind in ("offline_correlation_time", "offline_cfd_rollout")
        ]
    return _overrides(datasets, model, "fields", scores)


def write_particles(folder, *, ndim=2, periodic=True, frames=14, gravity=-2e-4):
    """Free fall from seeded positions and velocities, in a box that is not a unit cube. The first two are walls."""
    folder.mkdir(parents=True)
    bounds = np.array([[-1.0, 1.0], [0.0, 0.5], [0.0, 1.0]])[:ndim]
    pull, steps, paths = np.eye(ndim)[1] * gravity, np.arange(frames)[:, None, None], {}
    for seed, split in enumerate(("train", "valid", "test")):
        with h5py.File(folder / f"{split}.h5", "w") as file:
            for number in range(3):
                rng, size = np.random.default_rng([seed, number]), 30 + 2 * number
                moves = np.arange(size)[:, None] >= 2
                path = rng.uniform(*bounds.T, (size, ndim))
                path = path + moves * (steps * rng.normal(0, 0.01, (size, ndim)) + steps**2 * pull / 2)
                paths[split, number] = path
                stored = (path - bounds[:, 0]) % np.ptp(bounds, axis=1) + bounds[:, 0] if periodic else path
                file[f"{number:05d}/position"], file[f"{number:05d}/particle_type"] = stored, 1 - moves[:, 0]
    metadata = {"dim": ndim, "dx": 0.1, "dt": 0.01, "write_every": 5, "default_connectivity_radius": 0.2}
    metadata |= {"sequence_length_train": frames, "sequence_length_test": frames, "bounds": bounds.tolist()}
    metadata |= {"periodic_boundary_conditions": [periodic] * 3, "vel_mean": [0.001] * ndim, "vel_std": [0.01] * ndim}
    (folder / "metadata.json").write_text(json.dumps(metadata | {"acc_mean": pull.tolist(), "acc_std": [1e-4] * ndim}))
    return paths


def on_particles(folder, model, *scores, train=None, **keys):
    data = {"kind": "lagrangian_dataset", "path": str(folder), "n_input_timesteps": 3, "target": "acceleration"} | keys
    datasets = {"train": data | (train or {}), "test": data | (train or {}) | {"split": "test", "test_mode": "windows"}}
    datasets["roll"] = data | {"split": "test", "test_mode": "full_traj"}
    return _overrides(datasets, model, "particles", [{"dataset_key": "roll"} | node for node in scores])


def _overrides(datasets, model, trainer, scores):
    scores = [node | {"every_n_updates": 4} for node in scores]
    trainer = {"kind": trainer, "max_updates": 4, "effective_batch_size": 2, "callbacks": scores}
    return [put("datasets", datasets).replace("Infinity", ".inf"), put("model", model), put("trainer", trainer)]
