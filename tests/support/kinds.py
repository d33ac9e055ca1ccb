"""Kinds of a user's own, which the tests name as ``tests.support.kinds.<Class>``."""

import atexit
import os
import signal
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

from eddyform import Action, Batch, Callback, Dataset, DataSpec, Evaluation, Objective, Output, Points
from eddyform.tasks.fields import FieldObjective
from eddyform.upt.names import SPELLINGS


def rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def note(file, text):
    with Path(file).open("a") as opened:
        opened.write(f"{text}\n")


class Scaling(nn.Module):
    def __init__(self, *, spec, factor: float):
        super().__init__()
        self.channels = spec.output_dim
        self.layer = nn.Linear(1, 1, bias=False)
        nn.init.constant_(self.layer.weight, factor)

    def forward(self, batch):
        if not self.training and os.environ.get("CALL_LOG"):
            note(os.environ["CALL_LOG"], len(batch))
        return self.layer(batch.queries.values[:, -self.channels :, None])[..., 0]


class Mlp(nn.Module):
    def __init__(self, *, spec, width: int = 8, dropout: float = 0.0, norm: bool = False, spare: bool = False):
        super().__init__()
        self.first = nn.Linear(spec.input_dim, width)
        self.norm = nn.BatchNorm1d(width) if norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.last = nn.Linear(width, spec.output_dim)
        self.spare = nn.Linear(1, 1) if spare else None

    def forward(self, batch):
        return self.last(self.dropout(self.norm(self.first(batch.queries.values)).tanh()))


class Faulty(FieldObjective):
    """Misbehaves in the updates ``at``, on one rank or all, in one micro-batch or all."""

    def __init__(self, *, fault: str, at: list[int], on_rank=None, micro=None, script=(), spec=None, **keys):
        super().__init__(spec=spec, **SPELLINGS.plain_node(keys))
        self._fault, self._at, self._rank, self._micro, self._script = fault, at, on_rank, micro, script
        self._seen = []

    def forward(self, model, batch, clock):
        output = super().forward(model, batch, clock)
        if not model.training:
            return output
        self._seen.append(clock.update)
        in_place = self._rank in (None, rank()) and self._micro in (None, self._seen.count(clock.update))
        if clock.update + 1 not in self._at or not in_place:
            return output
        sums = output.sums["x_hat"]
        fault = self._script[self._at.index(clock.update + 1)] if self._fault == "each" else self._fault
        if fault in ("nan", "inf"):
            sums = sums * float(fault)
        elif fault == "spike":
            sums = sums * 1000
        elif fault == "script":
            sums = (
                sums
                - sums.detach()
                + float(self._script[clock.update]) * self.counts(batch)["x_hat"].to(sums)[:, None] / 3
            )
        elif fault in ("nan_gradient", "huge_gradient"):
            sums.register_hook(lambda gradient: gradient * (torch.nan if fault == "nan_gradient" else 1e4))
        elif fault == "out_of_memory" and len(batch) > 2:
            next(model.encoder.parameters()).register_hook(_run_out_of_memory_once())
        elif fault.startswith("SIG"):
            sums.register_hook(lambda _: os.kill(os.getpid(), getattr(signal, fault)))
        elif fault == "crash":
            raise RuntimeError("the solver exploded")
        return replace(output, sums=output.sums | {"x_hat": sums})


def _run_out_of_memory_once():
    pending = [torch.OutOfMemoryError("CUDA out of memory")]

    def hook(_):
        if pending:
            raise pending.pop()

    return hook


class Spy(Callback):
    """Saves the weights before and after each update, and its gradients."""

    takes_interval = "no"

    def before_step(self, ctx):
        named = dict(ctx.model.named_parameters())
        self._before = {name: parameter.detach().clone() for name, parameter in named.items()}
        self._gradients = {name: p.grad.clone() for name, p in named.items() if p.grad is not None}

    def after_update(self, ctx):
        after = {name: parameter.detach().clone() for name, parameter in ctx.model.named_parameters()}
        seen = {"before": self._before, "gradients": self._gradients, "after": after, "losses": dict(ctx.update.losses)}
        torch.save(seen, ctx.store.file("spy", f"{ctx.clock.update}_{ctx.world.rank}.th"))


class LastThreads(Callback):
    """Notes the names of the threads that are alive when Python exits."""

    takes_interval = "no"

    def on_start(self, ctx):
        atexit.register(self._note)

    @staticmethod
    def _note():
        time.sleep(0.2)  # The kernel lists a thread for a moment after it was joined.
        for name in Path("/proc/self/task").glob("*/comm"):
            note("threads", name.read_text())


class Poison(Callback):
    """Overwrites a parameter before an update."""

    takes_interval = "no"

    def __init__(self, *, at: int, parameter: str, value: str = "nan", on_rank: int | None = None):
        self._at, self._name, self._value, self._rank = at, parameter, float(value), on_rank

    def before_update(self, ctx):
        if ctx.next_clock.update == self._at and self._rank in (None, ctx.world.rank):
            ctx.model.get_parameter(self._name).data.fill_(self._value)


class Series(Callback):
    """Logs the given values, one per update."""

    def __init__(self, *, key: str, values: list[str], direction: str | None = "min"):
        self._key, self._values, self._direction = key, values, direction

    def keys(self, outline):
        return {self._key: self._direction}

    def on_interval(self, ctx):
        ctx.log.add(self._key, float(self._values[ctx.clock.update - 1]))


class Pause(Callback):
    """Makes a run last, and touches the file ``update<n>`` as it goes."""

    takes_interval = "no"

    def __init__(self, *, seconds: float):
        self._seconds = seconds

    def after_update(self, ctx):
        ctx.store.file("marks", f"update{ctx.clock.update}").touch()
        time.sleep(self._seconds)


class Leak(Callback):
    takes_interval = "no"

    def on_start(self, ctx):
        self._hoard = []

    def after_update(self, ctx):
        self._hoard += [torch.zeros(1) for _ in range(1000)]

    def close(self):
        self._hoard = []


class Crash(Callback):
    def on_interval(self, ctx):
        raise KeyError("typo")


class Remember(Callback):
    def __init__(self, *, awkward: bool):
        self._value = range(3) if awkward else np.float32(1.5)

    def state_dict(self):
        return {"value": self._value}

    def load_state_dict(self, state):
        note("remembered", state["value"])


class StopOnOneRank(Callback):
    def on_interval(self, ctx):
        return Action.STOP if ctx.world.rank == ctx.world.size - 1 else None


class Witness(Evaluation):
    """Notes its samples. While the file ``slow`` exists, each batch takes a minute; with ``full``, it fails."""

    def __init__(self, *, dataset_key: str, file: str):
        super().__init__(dataset_key=dataset_key)
        self._file = file

    def evaluate(self, ctx, batch):
        for index in batch.index.tolist():
            note(self._file, f"{ctx.clock.update} {index} {batch.target.ndim}")
        if Path("full").exists():
            raise torch.OutOfMemoryError
        for _ in range(600 if Path("slow").exists() else 0):
            ctx.interrupt.check()
            time.sleep(0.1)
        return {f"witness/{self._file}": batch.index}


class Line(Dataset):
    """y = 3x + noise at a few points. It notes every read in ``log``."""

    def __init__(self, *, size: int, log: str | None = None):
        self.spec = DataSpec(fields=("y",), bounds=((0.0, 1.0),), queries_are_inputs=True)
        self._size, self._log = size, log

    def __len__(self):
        return self._size

    def sample(self, index, draw):
        if self._log:
            note(self._log, f"{draw.epoch} {draw.position} {index}")
        x = torch.rand(3 + index % 4, 1, generator=draw.generator("x"))
        points = Points(x, x, (len(x),))
        return Batch(points, points, 3 * x + 0.01 * torch.randn(x.shape, generator=draw.generator("noise")))


class Cubed(Objective):
    def __init__(self, *, weight: float = 1.0):
        self.weights = {"cubed": weight}

    def forward(self, model, batch, clock):
        return Output({"cubed": batch.queries.sum_per_sample((model(batch) - batch.target).abs().pow(3).sum(dim=1))})


class Halve:
    def __init__(self, *, key: str):
        self._key = key

    def __call__(self, config):
        config["trainer"][self._key] //= 2


def rename(config):
    config["name"] = config.pop("my_own_key")


class Accelerates(nn.Module):
    """Gives every particle the same normalised acceleration."""

    def __init__(self, *, by: list[float]):
        super().__init__()
        self.by = nn.Parameter(torch.tensor(by))

    def forward(self, batch):
        return self.by.expand(len(batch.queries.pos), -1)


class Coasts(nn.Module):
    """Predicts that both velocities are the newest one."""

    def __init__(self, *, spec):
        super().__init__()
        self.factor, self.ndim = nn.Parameter(torch.ones(())), spec.ndim

    def forward(self, batch):
        return self.factor * batch.queries.values[:, -self.ndim :].repeat(1, 2)


class Shared(Mlp):
    """Has a synchronised BatchNorm of its own."""

    def __init__(self, *, spec):
        super().__init__(spec=spec)
        self.norm = nn.SyncBatchNorm(8)


def count_graphs(config):
    """A processor. Whatever is compiled from now on is only traced, and each graph is noted in ``graphs<rank>``."""

    def backend(graph, inputs):
        note(f"graphs{rank()}", len(graph.graph.nodes))
        return graph

    compile_module = nn.Module.compile
    nn.Module.compile = lambda self, dynamic: compile_module(self, dynamic=dynamic, backend=backend)


class Stopwatch(Callback):
    """Fakes the run's wall time: update u takes ``seconds[u - 1]``, or the last. Later ranks are ever slower."""

    takes_interval = "no"

    def __init__(self, *, seconds: list[float]) -> None:
        self._seconds, self._now = seconds, 1000.0
        self._patch = mock.patch("eddyform.engine.time_budget.monotonic", side_effect=lambda: self._now)

    def on_start(self, ctx):
        self._patch.start()

    def after_update(self, ctx):
        self._now += self._seconds[min(ctx.clock.update, len(self._seconds)) - 1] * (1 + ctx.world.rank)

    def close(self):
        self._patch.stop()
