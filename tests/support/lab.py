"""A working directory with a tiny run file, and ways to run it in this process or in real ones."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
import yaml

from eddyform import main

ROOT = Path(__file__).resolve().parents[2]
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
CASES, FRAMES = 7, 6
TRAIN_CASES, TEST_CASES = range(4), range(4, 7)

# 20 training samples make 5 updates per epoch. The 15 test samples and 3 trajectories divide by no batch size.
TINY = """\
stage_name: s
vars:
  flows: {kind: cfd_dataset, version: tiny, global_root: FLOWS, split_sizes: [4, 0, 3], num_supernodes: 6}
datasets:
  train:
    template: ${vars.flows}
    num_input_timesteps: 2
    num_input_points: [30, 60]
    couple_query_with_input: true
  test: {template: "${vars.flows}", split: test, num_input_timesteps: 2}
  roll: {template: "${vars.flows}", split: test, num_input_timesteps: .inf}
model:
  kind: cfd_simformer_model
  optim: {kind: adamw, lr: 0.01, lr_scaler: {kind: constant}}
  conditioner: {kind: conditioners.timestep_velocity_conditioner_pdearena, dim: 4}
  encoder: {kind: encoders.cfd_pool_transformer_perceiver, gnn_dim: 8, enc_dim: 8, enc_depth: 0, enc_num_attn_heads: 2}
  latent: {kind: latent.transformer_model, dim: 8, depth: 1, num_attn_heads: 2, drop_path_decay: false}
  decoder: {kind: decoders.cfd_transformer_perceiver, dim: 8, depth: 0, num_attn_heads: 2}
trainer:
  kind: cfd_simformer_trainer
  max_epochs: 2
  effective_batch_size: 4
  radius_graph_r: 60
  radius_graph_max_num_neighbors: 5
"""
SGD = "model.optim={kind: sgd, lr: 0.05, lr_scaler: {kind: constant}}"


def put(key, value):
    """An override whose value is a Python object."""
    return f"{key}={json.dumps(value)}"


def callbacks(*nodes):
    return put("trainer.callbacks", nodes)


def cb(kind, every=None, **keys):
    """``every`` is an interval tag such as U2."""
    unit = {"E": "epochs", "U": "updates", "S": "samples"}
    return {"kind": kind, **({f"every_n_{unit[every[0]]}": int(every[1:])} if every else {}), **keys}


def updates(count):
    return "trainer.max_epochs=none", f"trainer.max_updates={count}"


def faulty(fault, at, **keys):
    """Overrides that make the objective misbehave in the updates ``at``, counted from 1."""
    keys = {"kind": "tests.support.kinds.Faulty", "fault": fault, "at": at, **keys}
    # Only the built-in objectives pass a radius on to the datasets.
    search = ["vars.flows.radius_graph_r=60", "vars.flows.radius_graph_max_num_neighbors=5"]
    return [*search, *(put(f"trainer.{key}", value) for key, value in keys.items())]


def scaling(factor, lr=0.0):
    """A model whose prediction is ``factor`` times the newest frame."""
    optim = {"kind": "sgd", "lr": lr, "lr_scaler": {"kind": "constant"}}
    return put("model", {"kind": "tests.support.kinds.Scaling", "factor": factor, "optim": optim})


def scripted(losses):
    """Overrides under which update i has exactly the loss ``losses[i]``."""
    return [*faulty("script", list(range(1, len(losses) + 1)), script=list(map(str, losses))), *updates(len(losses))]


@dataclass
class Run:
    root: Path
    status: int = 0
    output: str = ""

    def yaml(self, name):
        return yaml.safe_load((self.root / name).read_text())

    @property
    def summary(self):
        return self.yaml("primitive/summary.yaml")

    @property
    def records(self):
        return [json.loads(line) for line in (self.root / "metrics.jsonl").read_text().splitlines()]

    @property
    def results(self):
        """The records without what depends on the speed of the machine."""
        return [{k: v for k, v in r.items() if not k.startswith(("profiling/", "memory/"))} for r in self.records]

    def curve(self, key):
        return {record["update"]: float(record[key]) for record in self.records if key in record}

    def load(self, name):
        (path,) = self.root.glob(name)
        return torch.load(path, weights_only=True)

    def tags(self):
        return {path.stem.partition("cp=")[2] for path in self.root.glob("checkpoints/trainer *")}

    def weights(self, tag="last", what="model"):
        """By their names in the whole model."""
        found = {}
        for path in self.root.glob(f"checkpoints/* cp={tag} {what}.th"):
            part = path.name.partition(" ")[0].partition(".")[2]
            found |= {
                f"{part}.{k}".lstrip("."): v for k, v in torch.load(path, weights_only=True)["state_dict"].items()
            }
        assert found, f"no '{what}' under '{tag}' in {self.root}"
        return found

    def moments(self, tag="last"):
        found = {}
        for path in self.root.glob(f"checkpoints/* cp={tag} optim.th"):
            state = torch.load(path, weights_only=True)["state"]
            found |= {(path.name.partition(" ")[0], i, k): v for i, entry in state.items() for k, v in entry.items()}
        assert found
        return found


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def assert_close(a, b):
    torch.testing.assert_close(a, b, rtol=1e-4, atol=2e-6)


def distance(a, b):
    return max(float((a[name] - b[name]).abs().max()) for name in a)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Lab:
    def __init__(self, folder, flows, capsys, ranks):
        self.folder, self.flows, self._capsys, self._ranks = folder, flows, capsys, ranks
        self.file = folder / "tiny.yaml"
        self.file.write_text(TINY.replace("FLOWS", str(flows)))
        # A child starts a wandb service of its own, as it would for a user.
        self.env = {k: v for k, v in os.environ.items() if k != "WANDB_SERVICE"} | {"PYTHONPATH": PYTHONPATH}
        self._children, self._count = [], 0

    def main(self, *arguments):
        """(status, output) of ``eddyform`` in this process."""
        self._capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, "".join(self._capsys.readouterr())

    def arguments(self, stage_id, *arguments):
        device = [] if "--accelerator" in arguments else ["--accelerator", "cpu"]
        return ["--hp", str(self.file), "--stage_id", stage_id, *device, *map(str, arguments)]

    def run(self, stage_id):
        return Run(self.folder / "outputs" / "s" / stage_id)

    def train(self, *arguments, id=None, status=0):
        id = id or self._next_id()
        return self._checked(id, *self.main("train", *self.arguments(id, *arguments)), status)

    def refused(self, *arguments):
        """The message of a run that must fail as a bad configuration, before it has a folder."""
        run = self.train(*arguments, status=2)
        assert not run.root.exists() and "Traceback" not in run.output
        return run.output

    def spawn(self, *command, **options):
        log = self.folder / f"process{len(self._children)}.log"
        options = {"env": self.env, "cwd": self.folder, "start_new_session": True} | options
        with log.open("w") as file:
            child = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
        child.log = log
        self._children.append(child)
        return child

    def start(self, stage_id, *arguments):
        return self.spawn(sys.executable, ROOT / "main_train.py", *self.arguments(stage_id, *arguments))

    def finish(self, child, stage_id, status=0):
        return self._checked(stage_id, child.wait(timeout=300), child.log.read_text(), status)

    def launch(self, *arguments, ranks=2, id=None, status=0):
        """With ``--devices``, as a user starts several ranks."""
        id = id or self._next_id()
        return self.finish(self.start(id, "--devices", ",".join(map(str, range(ranks))), *arguments), id, status)

    def train_in_processes(self, *arguments, ranks=2, id=None, status=0):
        """The same ranks without their launcher, which is much quicker. Each must end with ``status``."""
        if "gpu" in arguments:  # CUDA does not survive a fork
            return self.launch(*arguments, ranks=ranks, id=id, status=status)
        id = id or self._next_id()
        (log := self.folder / "ranks.log").write_text("")
        statuses = self._ranks.train(self.arguments(id, *arguments), ranks, self.env, self.folder, log)
        assert statuses == [status] * ranks, log.read_text()
        return Run(self.run(id).root, status, log.read_text())

    def left_behind(self, child):
        """The live processes that descend from ``child``, which led a session of its own."""
        alive = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == child.pid and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def end_children(self):
        for child in self._children:
            for process in self.left_behind(child):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            child.wait()

    def physical(self, case):
        """[T, N, C] straight from the files."""
        files = sorted((self.flows / "tiny" / f"case_{case}").glob("*_mesh.th"))
        return np.stack([torch.load(file).T.double().numpy() for file in files])

    def moments(self):
        pooled = np.concatenate([self.physical(case).reshape(-1, 3) for case in TRAIN_CASES])
        return pooled.mean(axis=0), pooled.std(axis=0)

    def normalised(self, case):
        mean, std = self.moments()
        return (self.physical(case) - mean) / std

    def _next_id(self):
        self._count += 1
        return f"run{self._count}"

    def _checked(self, stage_id, found, output, expected):
        assert found == expected, output
        return Run(self.run(stage_id).root, found, output)
