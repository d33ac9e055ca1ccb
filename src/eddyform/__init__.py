"""Train neural surrogates of physics simulations from one YAML file.

The names below are the public Python interface: training, using a trained model, and what a model, dataset,
objective or callback of your own needs. They are imported on first use, so that commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eddyform.app.api import load, train
    from eddyform.app.cli import main
    from eddyform.core.clock import Clock
    from eddyform.core.errors import DataError, SettingError, TrainingError, UserError
    from eddyform.core.seeding import Draw
    from eddyform.data.batch import Batch
    from eddyform.data.dataset import Dataset
    from eddyform.data.normalizer import Normalizer
    from eddyform.data.points import Points
    from eddyform.data.spec import DataSpec
    from eddyform.engine.callback import Action, Callback, Evaluation
    from eddyform.engine.context import Context, Outline
    from eddyform.inference.model import TrainedModel
    from eddyform.tasks.objective import Objective, Output

__all__ = [
    "Action", "Batch", "Callback", "Clock", "Context", "DataError", "DataSpec", "Dataset", "Draw", "Evaluation",
    "Normalizer", "Objective", "Outline", "Output", "Points", "SettingError", "TrainedModel", "TrainingError",
    "UserError", "load", "main", "train",
]  # fmt: skip

_HOMES = {
    "app.api": ("load", "train"),
    "app.cli": ("main",),
    "core.clock": ("Clock",),
    "core.errors": ("DataError", "SettingError", "TrainingError", "UserError"),
    "core.seeding": ("Draw",),
    "data.batch": ("Batch",),
    "data.dataset": ("Dataset",),
    "data.points": ("Points",),
    "data.spec": ("DataSpec",),
    "data.normalizer": ("Normalizer",),
    "engine.callback": ("Action", "Callback", "Evaluation"),
    "engine.context": ("Context", "Outline"),
    "inference.model": ("TrainedModel",),
    "tasks.objective": ("Objective", "Output"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"eddyform.{home}"), name)
    raise AttributeError(f"module 'eddyform' has no attribute '{name}'")
