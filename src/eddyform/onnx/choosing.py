"""Choosing the graph for a model, or naming what keeps the model from having one."""

import logging

from torch import nn

from eddyform.batch.preparation import SetSearch
from eddyform.batch.supernodes import PickSupernodes
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import UserError, listed
from eddyform.inference.predictor import Predictor
from eddyform.models.conditioner import ParameterConditioner
from eddyform.models.contract import has_members
from eddyform.models.decoder import LocalDecoder
from eddyform.models.encoder import SupernodeEncoder
from eddyform.models.fno import ConditionedFno
from eddyform.models.interpolation import InterpolatingDecoder, InterpolatingEncoder
from eddyform.models.latent import LocalTransformer
from eddyform.models.pod import PodModel
from eddyform.models.slice_model import SliceModel
from eddyform.models.surrogate import Surrogate
from eddyform.models.unet import Unet
from eddyform.onnx.graph import Graph
from eddyform.onnx.steady import PodGraph, SliceGraph
from eddyform.onnx.surrogates import MeshGraph, OwnGridGraph

logger = logging.getLogger(__name__)

_PARTS = (ParameterConditioner, InterpolatingEncoder, Unet, ConditionedFno, InterpolatingDecoder)
_PARTS_ON_SUPERNODES = (SupernodeEncoder, LocalTransformer, LocalDecoder)
_REMEDY = "It takes the models that eddyform init writes for fields. Export this one as safetensors."


def graph_of(predictor: Predictor) -> Graph:
    if obstacles := _obstacles(predictor):
        raise UserError(f"{listed(obstacles)} cannot be exported to ONNX. {_REMEDY}")
    if predictor.intervals is not None:
        logger.warning("an ONNX file has no intervals and no novelty. Check new kinds of input with eddyform predict")
    if isinstance(predictor.model, SliceModel):
        return SliceGraph(predictor)
    if isinstance(predictor.model, PodModel):
        return PodGraph(predictor)
    if predictor.spec.quantities:
        logger.warning(f"the file will lack {listed(predictor.spec.quantities)}: it has this model's fields alone")
    return OwnGridGraph(predictor) if _computes_on_own_grid(predictor) else MeshGraph(predictor)


def _obstacles(predictor: Predictor) -> list[str]:
    spec, model, walls = predictor.spec, predictor.model, predictor.spec.walls
    obstacles: dict[str, object] = {
        "a sample transform or wrapper": predictor.has_own_steps,
        "a normalisation in half precision": spec.normalizer.half_precision,
        "a model of a surface with the medium on both sides": walls and walls.is_surface and walls.medium == "mixed",
    }
    if not isinstance(model, Surrogate):
        kinds = [_kind_of(member) for member in predictor.models if type(member) not in (SliceModel, PodModel)]
        return kinds + [name for name, is_there in obstacles.items() if is_there]
    search = next((step for step in reversed(predictor.steps) if isinstance(step, SetSearch)), None)
    counts = [step.num_supernodes for step in predictor.steps if isinstance(step, PickSupernodes)]
    on_supernodes, on_own_grid = predictor.needs.supernodes, _computes_on_own_grid(predictor)
    can_search = search and not search.num_nearest and (not search.max_neighbors or search.selection == "nearest")
    is_latent = predictor.rollout_settings(None, None).mode == "latent"
    obstacles |= {
        "noise_dim": has_members(model),
        "an ensemble of surrogate_model runs": len(predictor.models) > 1,
        "num_input_points on the data's own grid": spec.num_inputs is not None and on_own_grid,
        "max_neighbors without neighbor_selection: nearest": on_supernodes and not can_search,
        "a run without num_supernodes": on_supernodes and not (counts and counts[-1]),
        "a periodic domain": on_supernodes and spec.space.is_periodic,
        "num_latent_tokens": any(isinstance(part, SupernodeEncoder) and part.perceiver for part in model.children()),
        "a signed distance on the grid": bool(spec.grid_channels),
        "geometry for a steady surrogate_model": walls is not None and not spec.history,
        "a model of particles": spec.motion is not None,
        "an FNO on its own grid with boundaries or latent rollouts": on_own_grid and (spec.boundaries or is_latent),
    }
    kinds = [_kind_of(part) for part in model.children() if type(part) not in (*_PARTS, *_PARTS_ON_SUPERNODES)]
    return kinds or [name for name, is_there in obstacles.items() if is_there]


def _computes_on_own_grid(predictor: Predictor) -> bool:
    grid = predictor.spec.grid
    return grid is not None and grid.is_mesh and predictor.needs.grid and not predictor.needs.training_resolution


def _kind_of(module: nn.Module) -> str:
    """Return what a run file calls the ``module``."""
    target = f"{type(module).__module__}:{type(module).__name__}"
    names = (name for role in REGISTRY.roles.values() for name, kind in role.kinds.items() if kind.target == target)
    return next(names, target.replace(":", "."))
