"""What goes wrong only on GPUs or on several nodes, as far as a CPU can show it."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gpu_check import gpu_test_files
from eddyform import Batch, Callback, Points
from eddyform.batch.batch import Edges
from eddyform.batch.collating import collate, joined_on, regrouped
from eddyform.datasets.pipeline import Pipeline
from eddyform.run import process_group
from tests.engine.test_speed import RECONSTRUCTING
from tests.support.lab import ROOT, SGD, assert_close, assert_same, callbacks, cb, put, updates
from tests.support.simulations import OPTIM

LARGE = ["trainer.effective_batch_size=80", "datasets.train.dataset_wrappers=[{kind: repeat, repetitions: 4}]", SGD]


class Starved(Callback):
    """Makes the first forward pass with more than two samples fail with ``message``."""

    takes_interval = "no"

    def __init__(self, *, message: str):
        self.message = message

    def on_start(self, ctx):
        def fail(module, inputs):
            if len(inputs[0]) > 2:
                raise RuntimeError(self.message)

        ctx.model.encoder.register_forward_pre_hook(fail)


def sample(number):
    generator, size = torch.Generator().manual_seed(number), 2 + number % 4
    points = Points(torch.rand(size, 2, generator=generator), None, (size,))
    pairs = torch.randint(size, (2, number % 5), generator=generator)
    edges = Edges(pairs[0].sort().values, pairs[1], 1.0, ("inputs", "inputs"))
    return Batch(points, points, points.pos, edges={"mesh": edges}, index=torch.tensor([number]))


def tensors_of(batch):
    found = []
    batch._map(lambda tensor: found.append(tensor) or tensor)
    return found


@given(loaded=st.lists(st.integers(1, 5), min_size=1, max_size=4), size=st.integers(1, 9))
def test_tickets_regroup_into_the_batches_that_their_samples_would_give(loaded, size):
    samples = [sample(number) for number in range(sum(loaded))]
    remaining = iter(samples)
    tickets = [collate([next(remaining) for _ in range(count)]) for count in loaded]
    found = [joined_on(torch.device("cpu"), group) for group in regrouped(tickets, size)]
    expected = [collate(samples[first : first + size]) for first in range(0, len(samples), size)]
    assert_same(list(map(tensors_of, found)), list(map(tensors_of, expected)))


def test_the_pieces_of_a_pinned_batch_are_pinned(monkeypatch):
    def pin(tensor):
        pinned = tensor if tensor.is_pinned() else tensor.clone()
        pinned.untyped_storage().pinned = True
        return pinned

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: hasattr(tensor.untyped_storage(), "pinned"))
    pieces = collate([sample(number) for number in range(6)]).pin_memory().split(2)
    assert len(pieces) == 3 and all(tensor.is_pinned() for piece in pieces for tensor in tensors_of(piece))


def test_auto_loads_small_tickets_and_trains_as_one_batch_does(lab):
    with mock.patch.object(Pipeline, "cut_batch", autospec=True, side_effect=Pipeline.cut_batch) as loading:
        run = lab.train(*LARGE, "trainer.max_batch_size=auto")
    assert [len(call.args[1]) for call in loading.call_args_list] == [32, 32, 16] * 2
    assert_same(run.weights(), lab.train(*LARGE).weights())


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported at some other API call",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuFFT error: CUFFT_ALLOC_FAILED",
    ],
)
def test_each_librarys_words_for_a_full_card_are_understood(lab, message):
    starved = callbacks(cb(f"{__name__}.Starved", message=message))
    run = lab.train(SGD, starved, *updates(2), "trainer.max_batch_size=auto")
    assert_same(run.weights(), lab.train(SGD, *updates(2), "trainer.max_batch_size=2").weights())
    assert "Lower trainer.max_batch_size" in lab.train(starved, status=1).output


def test_the_device_has_its_first_collectives_on_joining(monkeypatch):
    monkeypatch.setattr(process_group, "_device", lambda *_: torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 0)
    placement = SimpleNamespace(launcher="torchrun", rank=0, size=2, local_rank=0, local_size=2, cpus=1)
    collectives = dict.fromkeys(
        ("init_process_group", "all_reduce", "broadcast", "destroy_process_group"), mock.DEFAULT
    )
    with mock.patch.multiple(torch.distributed, **collectives) as called, process_group.joined(None, None, placement):
        for name in ("all_reduce", "broadcast"):
            assert any(call.args[0].is_meta for call in called[name].call_args_list), name


def test_auto_is_refused_with_synchronised_batch_norm(lab):
    model = put("model", {"kind": "tests.support.kinds.Shared", "optim": OPTIM})
    run = lab.train_in_processes(model, "trainer.max_batch_size=auto", status=2)
    assert "trainer.max_batch_size: auto can hang" in run.output and not run.root.exists()


def test_when_gloo_cannot_connect_the_message_names_its_variable(lab):
    lab.env["GLOO_SOCKET_IFNAME"] = "absent0"
    output = lab.train_in_processes(status=1).output
    assert "Set GLOO_SOCKET_IFNAME" in output and "It is absent0" in output and "Traceback" not in output


@pytest.mark.parametrize(
    "setting",
    ["trainer.loss_balancer={kind: mgda}", callbacks(cb("gradient_conflict", "U1"))],
    ids=["mgda", "conflict"],
)
@pytest.mark.slow
def test_a_compiled_model_gives_the_gradient_of_each_term(lab, setting):
    torch._dynamo.reset()
    arguments = [SGD, *RECONSTRUCTING, *updates(3), "trainer.max_batch_size=2", setting]
    # The first backward pass of a run is an ordinary one with the callback, and that decides what is donated.
    assert_close(lab.train(*arguments, "trainer.use_torch_compile=true").weights(), lab.train(*arguments).weights())


@pytest.mark.slow
def test_ddp_does_not_cut_the_compiled_blocks(lab):
    """At this width a block fills several of DDP's buckets."""
    arguments = ["model.latent.dim=1024", *updates(1), "trainer.use_torch_compile=true"]
    graphs = {}
    for ranks in (1, 2):
        lab.train_in_processes(*arguments, "processors=[{kind: tests.support.kinds.count_graphs}]", ranks=ranks)
        graphs[ranks] = (lab.folder / "graphs0").read_text().split()
        (lab.folder / "graphs0").unlink()
    assert len(graphs[2]) == len(graphs[1]) > 1


@pytest.mark.slow
def test_the_gpu_check_needs_none_of_the_packages_that_a_gpu_machine_may_lack(lab):
    absent = ("wandb", "pyvista", "vtkmodules", "ot", "neuralop", "gmsh", "the_well", "lightning")
    (lab.folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({absent}))")
    lab.env["PYTHONPATH"] += f"{os.pathsep}{lab.folder}"
    trainings = [
        ["main_train.py", "--hp", name, "--testrun", "--output_path", lab.folder]
        for name in ("quickstart", "all_callbacks")
    ]
    for command in (["-m", "pytest", "--collect-only", "-m", "gpus", *gpu_test_files()], *trainings):
        child = lab.spawn(sys.executable, *command, cwd=ROOT)
        assert child.wait(200) == 0, child.log.read_text()
    assert lab.spawn(sys.executable, "-c", "import wandb").wait() == 1
