"""Train neural surrogates of physics simulations from one YAML file.

The names below are the public Python interface: what a model, dataset, objective or callback of your own needs.
They are imported on first use, so that the command line does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eddyform.app.cli import main
    from eddyform.core.clock import Clock
    from eddyform.core.errors import DataError, SettingError, TrainingError
    from eddyform.core.seeding import Draw
    from eddyform.data.batch import Batch
    from eddyform.data.dataset import Dataset
    from eddyform.data.normalizer import Normalizer
    from eddyform.data.points import Points
    from eddyform.data.spec import DataSpec
    from eddyform.engine.callback import Action, Callback, Evaluation
    from eddyform.engine.context import Context, Outline
    from eddyform.tasks.objective import Objective, Output

__all__ = [
    "Action", "Batch", "Callback", "Clock", "Context", "DataError", "DataSpec", "Dataset", "Draw", "Evaluation",
    "Normalizer", "Objective", "Outline", "Output", "Points", "SettingError", "TrainingError", "main",
]  # fmt: skip

_HOMES = {
    "app.cli": ("main",),
    "core.clock": ("Clock",),
    "core.errors": ("DataError", "SettingError", "TrainingError"),
    "core.seeding": ("Draw",),
    "data.batch": ("Batch",),
    "data.dataset": ("Dataset",),
    "data.points": ("Points",),
    "data.spec": ("DataSpec",),
    "data.normalizer": ("Normalizer",),
    "engine.callback": ("Action", "Callback", "Evaluation"),
    "engine.context": ("Context", "Outline"),
    "tasks.objective": ("Objective", "Output"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"eddyform.{home}"), name)
    raise AttributeError(f"module 'eddyform' has no attribute '{name}'")
