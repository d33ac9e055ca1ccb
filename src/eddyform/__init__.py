"""Train neural surrogates of physics simulations from one YAML file.

The names below are the public Python interface: training, using a trained model, and what a model, dataset,
objective or callback of your own needs. They are imported on first use, so that commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eddyform.batch.batch import Batch, Edges
    from eddyform.batch.needs import Needs
    from eddyform.batch.spec import DataSpec
    from eddyform.commands.api import calibrate, load, optimize, suggest, sweep, train
    from eddyform.commands.cli import main
    from eddyform.core.clock import Clock
    from eddyform.core.errors import DataError, SettingError, TrainingError, UserError
    from eddyform.core.seeding import Draw
    from eddyform.datasets.dataset import Dataset
    from eddyform.engine.callback import Action, Callback, Evaluation
    from eddyform.engine.context import Context, Outline
    from eddyform.fields.normalizer import Normalizer
    from eddyform.geometry.points import Points
    from eddyform.inference.model import TrainedModel
    from eddyform.layers.blocks import Block
    from eddyform.models.contract import Offers
    from eddyform.tasks.objective import Objective, Output
    from eddyform.tasks.terms import ForwardPass, LossTerm

__all__ = [
    "Action", "Batch", "Block", "Callback", "Clock", "Context", "DataError", "DataSpec", "Dataset", "Draw", "Edges",
    "Evaluation", "ForwardPass", "LossTerm", "Needs", "Normalizer", "Objective", "Offers", "Outline", "Output",
    "Points", "SettingError", "TrainedModel", "TrainingError", "UserError",
    "calibrate", "load", "main", "optimize", "suggest", "sweep", "train",
]  # fmt: skip

_HOMES = {
    "batch.batch": ("Batch", "Edges"),
    "batch.needs": ("Needs",),
    "batch.spec": ("DataSpec",),
    "commands.api": ("calibrate", "load", "optimize", "suggest", "sweep", "train"),
    "commands.cli": ("main",),
    "core.clock": ("Clock",),
    "core.errors": ("DataError", "SettingError", "TrainingError", "UserError"),
    "core.seeding": ("Draw",),
    "datasets.dataset": ("Dataset",),
    "engine.callback": ("Action", "Callback", "Evaluation"),
    "engine.context": ("Context", "Outline"),
    "fields.normalizer": ("Normalizer",),
    "geometry.points": ("Points",),
    "inference.model": ("TrainedModel",),
    "layers.blocks": ("Block",),
    "models.contract": ("Offers",),
    "tasks.objective": ("Objective", "Output"),
    "tasks.terms": ("ForwardPass", "LossTerm"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"eddyform.{home}"), name)
    raise AttributeError(f"module 'eddyform' has no attribute '{name}'")
