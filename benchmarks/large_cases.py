"""The commands on cases of 20 million points, on graded meshes and on points that coincide."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import eddyform
from benchmarks.harness import Gate, Row, Spread, alone, alternate

_FEW, _MANY, _SMALL = 2_000_000, 20_000_000, 100_000
_TRAIN = ("train", "--hp", "run.yaml", "--accelerator", "cpu", "--num_workers", "0", "--output_path", "outputs")


def _write_cases(folder: Path, points: int, frames: int, grading: float = 1, coincident: int = 0) -> None:
    """Two clouds in space with a vector and a scalar, in single precision. Steady ones are npz, and others HDF5."""
    (folder / "cases").mkdir(parents=True)
    for number in range(2):
        rng, speed = np.random.default_rng(number), 1 + number / 4
        pos = rng.random((points, 3), dtype=np.float32) - 0.5
        if grading > 1:  # as around a body, the spacing grows with the distance from the middle
            pos *= grading ** (rng.random((points, 1)) - 1) / np.linalg.norm(pos, axis=1, keepdims=True)
        pos[:coincident] = pos[0]
        velocity = np.stack([speed * np.sin(3 * pos + 0.2 * step) for step in range(frames)])
        velocity = velocity if frames > 1 else velocity[0]
        arrays = {"pos": pos, "U": velocity, "p": velocity[..., 0] * velocity[..., 1], "speed": speed}
        if frames == 1:
            np.savez(folder / f"cases/case_{number}.npz", allow_pickle=False, **arrays)
        else:
            with h5py.File(folder / f"cases/case_{number}.h5", "w") as file:
                file.update(arrays)


def _command(folder: Path, arguments: Sequence[str]) -> float:
    """Runs it in ``folder``, and gives its seconds of processor time."""
    os.chdir(folder)
    started = time.process_time()
    if eddyform.main(list(arguments)):
        raise RuntimeError(f"eddyform {' '.join(arguments)} has failed")
    return time.process_time() - started


def _each_command(folder: Path, points: int, frames: int) -> dict[str, tuple[float, float]]:
    """The seconds and the peak memory of each."""
    # Two updates of a narrower model save minutes. The statistics and the evaluations stay as init writes them.
    commands = {
        "`inspect`": ["inspect", "cases"],
        "`convert`": ["convert", "cases", "pack", "--workers", "1"],
        "`init`": ["init", "pack", "--output", "run.yaml"],
        "training": [*_TRAIN, "--stage_id", "run", "vars.updates=2", "vars.dim=16"],
        "`predict`": ["predict", "outputs/pack/run", "cases", "--case", "case_0", "--device", "cpu"],
    }
    commands["`predict`"] += ["--frame", "1", "--steps", "1"] if frames > 1 else []
    try:
        alone(partial(_write_cases, folder, points, frames))
        return {name: alone(partial(_command, folder, arguments)) for name, arguments in commands.items()}
    finally:
        shutil.rmtree(folder)


def _growth(folder: Path, kind: str, frames: int) -> Iterator[Row]:
    few, many = (_each_command(folder / kind, points, frames) for points in (_FEW, _MANY))
    peaks = ", ".join(f"{name} {peak:.1f}" for name, (_, peak) in many.items())
    highest = max(peak for _, peak in many.values())
    yield f"Peak memory of a command on {kind} cases of 20 million points", f"**{highest:.1f} GB**", peaks
    times = ", ".join(f"{name} {many[name][0]:.0f} s against {few[name][0]:.0f} s" for name in many)
    steepest = max(many[name][0] / few[name][0] for name in many)
    yield "Time at 20 million points against 2 million, worst command", f"**{steepest:.1f}x**", times


def large_steady(folder: Path) -> Iterator[Row]:
    yield from _growth(folder, "steady", 1)


def large_transient(folder: Path) -> Iterator[Row]:
    yield from _growth(folder, "transient", 4)


def _training(folder: Path, gate: Gate) -> None:
    _command(folder, [*_TRAIN, f"trainer.callbacks=[{json.dumps(gate.as_node())}]"])


def graded(folder: Path) -> Iterator[Row]:
    places = {name: folder / name for name in ("graded", "uniform")}
    for place, grading in zip(places.values(), (1000, 1), strict=True):
        _write_cases(place, _SMALL, 4, grading)
        alone(partial(_command, place, ["init", "cases", "--output", "run.yaml"]))
    times = alternate({name: partial(_training, place) for name, place in places.items()}, rounds=5, steps=4)
    work, behind = "what `init` writes, on a mesh graded 1000:1 against a uniform mesh", "{} against {}"
    ratio = times["graded"] / times["uniform"]
    yield f"The time of an update of {work}", ratio.times(), behind.format(*(own.seconds() for own in times.values()))
    briefly = [*_TRAIN, "vars.updates=4", "trainer.callbacks=[]"]
    peaks = [alone(partial(_command, place, briefly))[1] for place in places.values()]
    yield (
        "Peak memory, graded against uniform",
        f"**{peaks[0] / peaks[1]:.2f}x**",
        behind.format(*(f"{peak:.2f} GB" for peak in peaks)),
    )


def _survey_seconds(places: Sequence[Path]) -> list[Spread]:
    """Of ``inspect`` on each, in turns. The first round has the imports, and is left out."""
    rounds = [[_command(place, ["inspect", "cases", "--json"]) for place in places] for _ in range(4)]
    return [Spread(own) for own in zip(*rounds[1:], strict=True)]


def coincident(folder: Path) -> Iterator[Row]:
    places = {count: folder / f"coincident_{count}" for count in (_SMALL // 2, _SMALL // 10, 0)}
    for count, place in places.items():
        _write_cases(place, _SMALL, 1, coincident=count)
    (half, tenth, none), _ = alone(partial(_survey_seconds, list(places.values())))
    behind = f"{half.seconds()} against {tenth.seconds()}, and {none.seconds()} with none"
    yield (
        "The time of a survey with 50,000 of 100,000 points coincident, against 10,000",
        (half / tenth).times(),
        behind,
    )
