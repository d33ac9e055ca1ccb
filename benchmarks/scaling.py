"""How time and memory grow."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import yaml

import eddyform
from benchmarks import workloads
from benchmarks.harness import Gate, Row, alone, alternate
from eddyform.core.process import importing_torch
from eddyform.sources.coordinates import grid_points
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey

_MANY_CASES = 10_000


def _predict_on_random_points(model: eddyform.TrainedModel, size: int) -> None:
    rng = np.random.default_rng(0)
    fields = {"U": rng.normal(0.02, 0.01, (size, 2)), "p": rng.normal(0, 1e-4, size)}
    model.predict(rng.uniform((-0.5, -0.5), (1, 0.5), (size, 2)), fields, {"velocity": 0.04})


def _predicting(run: Path, size: int, gate: Gate) -> None:
    model = eddyform.load(run, device="cpu")
    while True:
        gate()
        _predict_on_random_points(model, size)


def _predict_once(run: Path, size: int) -> None:
    _predict_on_random_points(eddyform.load(run, device="cpu"), size)


def points(folder: Path) -> Iterator[Row]:
    run, _ = alone(workloads.flows(folder).trained_once)
    contenders = {str(size): partial(_predicting, run, size) for size in (100_000, 1_000_000)}
    few, many = alternate(contenders, rounds=3, steps=1).values()
    behind = f"{many.seconds()} for a million against {few.seconds()}"
    yield "The time of a prediction at 10x the points", (many / few).times(), behind
    for millions in (1, 4):
        _, peak = alone(partial(_predict_once, run, millions * 10**6))
        yield f"Peak memory of a prediction on {millions} million points", f"**{peak:.2f} GB**", "the whole process"


def memory(folder: Path) -> Iterator[Row]:
    scored = "{kind: rollout_scores, dataset_key: train_rollout, every_n_epochs: 1"
    scored += ", rollout: {mode: latent}}"
    rollout = workloads.flows(folder).changed("trainer.max_updates=0", f"trainer.callbacks=[{scored}]")
    run = workloads.small_upt(folder).changed("trainer.callbacks=[]", "trainer.max_epochs=none")
    for name, workload, key, sizes in (
        ("a rollout evaluation at 10x the steps", rollout, "datasets.train_rollout.max_frames", (10, 91)),
        ("a run at 10x the updates", run, "trainer.max_updates", (200, 2000)),
    ):
        short, long = (alone(workload.changed(f"{key}={size}").train)[1] for size in sizes)
        yield f"Peak memory of {name}", f"**{long / short - 1:+.1%}**", f"{long:.2f} against {short:.2f} GB"


def _seconds_of_a_run_without_updates(folder: Path) -> float:
    run = {
        "datasets": {"train": {"kind": "simulation_dataset", "path": str(folder / "many_packed"), "split": "all"}},
        "model": {"kind": "benchmarks.rollouts.Idle"},
        "trainer": {"kind": "fields", "max_updates": 0, "effective_batch_size": 1},
    }
    train = eddyform.train  # which imports it
    started = time.perf_counter()
    train(run, flags=["--accelerator", "cpu", "--output_path", str(folder / "outputs")])
    return time.perf_counter() - started


def opening(folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    (folder / "many").mkdir()
    for number in range(_MANY_CASES):
        np.savez(folder / f"many/case_{number}.npz", pos=rng.random((20, 2)), p=rng.random((3, 20)), speed=number)
    alone(partial(eddyform.main, ["convert", str(folder / "many"), str(folder / "many_packed")]))
    first, second = (alone(partial(_seconds_of_a_run_without_updates, folder))[0] for _ in range(2))
    yield "A run without updates on a pack of 10,000 cases", f"**{second:.1f} s**", f"{first:.0f} s the first time"


def _seconds_of_a_survey(path: Path, layout: Layout | None) -> float:
    started = time.process_time()
    source = open_source(path, layout)
    survey(source, source.cases, cache=path.with_name(f"{path.stem}_cache"))
    return time.process_time() - started


def surveying(folder: Path) -> Iterator[Row]:
    """Cases of the size of the Darcy benchmark, with a cold cache, in processor time."""
    (folder := folder / "surveying" / "files").mkdir(parents=True)
    coeff, sol = np.random.default_rng(0).random((2, 1000, 85, 85), dtype=np.float32)
    np.savez(stacked := folder.with_name("stacked.npz"), coeff=coeff, sol=sol)
    positions = grid_points([np.linspace(0, 1, 85)] * 2)
    for number in range(len(sol)):
        np.savez(folder / f"case_{number}.npz", pos=positions, coeff=coeff[number].ravel(), sol=sol[number].ravel())
    layout = Layout(fields={name: Entry(axes="case x y") for name in ("coeff", "sol")})
    in_one_file, _ = alone(partial(_seconds_of_a_survey, stacked, layout))
    in_files, _ = alone(partial(_seconds_of_a_survey, folder, None))
    behind = f"in one file; {in_files:.1f} s with a file for each case"
    yield "The first survey of 1,000 cases on one 85² grid", f"**{in_one_file:.1f} s**", behind


def _quickstart_seconds(folder: Path) -> float:
    short = workloads.Workload(folder, "quickstart", ("vars.updates=200", "trainer.callbacks=[]"))
    summary = yaml.safe_load((short.train() / "primitive/summary.yaml").read_text())
    return float(summary["profiling/train_update_time/0/total"])


def sharing(folder: Path) -> Iterator[Row]:
    with importing_torch():  # sets how threads wait, for the new processes below, which import torch before they train
        undisturbed, _ = alone(partial(_quickstart_seconds, folder))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            disturbed, _ = alone(partial(_quickstart_seconds, folder))
        finally:
            busy.kill()
    behind = f"{disturbed:.0f} s against {undisturbed:.0f} s for 200 updates"
    yield "The quickstart's time with one core busy", f"**{disturbed / undisturbed:.2f}x**", behind
