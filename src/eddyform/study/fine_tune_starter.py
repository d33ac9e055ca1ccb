"""What ``init --from`` takes from a trained model instead of choosing it."""

from pathlib import Path
from typing import Any

from eddyform.batch.spec import CaseDigests, DataSpec
from eddyform.core.errors import UserError, listed
from eddyform.datasets.fitting.inheriting import in_place_of
from eddyform.fields.formula import parameters_in
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import FittedModel
from eddyform.models.pod import varying_parameters
from eddyform.models.slice_model import SliceModel
from eddyform.run.fine_tuning import cases_that_trained
from eddyform.run.trained_run import open_model
from eddyform.tasks.members import has_members

Node = dict[str, Any]


class EarlierModel:
    """``path`` is a run folder or an export. With ``cases_are_new``, the user vouches that it was trained on none.

    Attributes:
        predicts_regions: It is a slice model, which takes the run file for steady cases.
    """

    def __init__(self, path: Path, trust_code: bool, *, cases_are_new: bool) -> None:
        self._cases_are_new = cases_are_new
        self._path, self._export = path, open_model(path, None, False, trust_code)
        self._predictor = Predictor(self._export, "cpu", trust_code)
        self.spec, model = self._predictor.spec, self._predictor.model
        if isinstance(model, FittedModel):
            raise UserError(f"{path} is a pod_model, which has no weights to go on from. Leave out --from.")
        if self.spec.motion or self.spec.grid_channels or self._predictor.has_own_steps:
            what = "particles, a signed distance on a grid, or a transform of your own"
            raise UserError(f"--from cannot write a run file for {what}. Use a previous_run_initializer with {path}.")
        self.predicts_regions = isinstance(model, SliceModel)

    def trained_on(self, cache: Path) -> tuple[CaseDigests, ...]:
        """Return the cases that have trained it, or a model that it started from."""
        digests = cases_that_trained(self._path, self._export.spec, cache)
        if not digests and not self._cases_are_new:
            raise UserError(
                f"{self._path} does not say which cases trained it, so one of them could be held out and scored. Start "
                "from its run folder, with its cases in their place. Or remove those cases here, and add --all_new."
            )
        return digests

    def check(self, spec: DataSpec) -> None:
        """``spec`` is fitted to the new cases."""
        in_place_of(spec, self.spec)
        if not set(spec.fields) & set(self.spec.fields):
            problem = f"{self._path} predicts {listed(self.spec.fields)}, and these cases have {listed(spec.fields)}"
            raise UserError(f"{problem}. Fields are matched by name, so rename them with --layout.")

    def values(self, chosen: Node, spec: DataSpec) -> Node:
        """Those that take the place of what ``init`` has ``chosen`` for the new cases, whose ``spec`` this is."""
        earlier, preparation = self.spec, self._export.preparation
        # One that varied and was not read is a load or a result. One that was constant may matter now.
        unread = [name for name in varying_parameters(earlier) if name not in self._predictor.read]
        added = [name for name in chosen["parameters"] if name not in (*unread, *(chosen.get("loads") or ()))]
        parameters = list(dict.fromkeys([*(name for name in self._predictor.read if name in spec.parameters), *added]))
        values: Node = {
            "earlier": str(self._path),
            "architecture": _reading(self._export.architecture, parameters, self.predicts_regions),
            "parameters": parameters,
            "scales": self._scales(chosen, spec),
            "loads": [],
        }
        if self.predicts_regions:
            return values
        needs, cells = self._predictor.needs, None
        if needs.grid and earlier.grid is not None and not (earlier.grid.is_mesh and chosen["modes"]):
            cells = list(earlier.grid.shape)
        if "mesh" in needs.edges:
            values |= {"inputs": None, "queries": None, "scored": None}
        search = preparation.settings_of("search")
        return values | {
            "history": earlier.history,
            "long_steps": False,
            "cells": cells,
            "supernodes": preparation.settings_of("supernodes").get("num_supernodes"),
            "neighbours": search.get("max_neighbors") if search.get("selection") == "nearest" else None,
            "boundaries": chosen.get("boundaries") if earlier.boundaries else None,
            "unroll": self._export.unrolled_in_latent and chosen["unroll"],
            "has_members": has_members(self._predictor.model),
        }

    def _scales(self, chosen: Node, spec: DataSpec) -> dict[str, str]:
        """The earlier ones, since few cases may not show a power law. Only new fields take what was found."""
        earlier, scales = self.spec, dict(chosen.get("scales") or {})
        wanted = [*chosen["fields"], *(name for own in chosen.get("regions", {}).values() for name in own["fields"])]
        wanted += [name for name, node in (chosen.get("quantities") or {}).items() if node["kind"] == "result"]
        known = {name: earlier.result_scales.get(name) for name in earlier.typical_results}
        for own in (earlier, *earlier.regions.values()):
            known |= {name: own.scales.get(channels[0]) for name, channels in own.grouped(own.fields).items()}
        for name in (name for name in known if name in wanted):
            scales.pop(name, None)
            if (scale := known[name]) and set(parameters_in(scale)) <= set(spec.parameters):
                scales[name] = scale
        return scales


def _reading(architecture: Node, parameters: list[str], is_slice_model: bool) -> Node:
    """The model's node, with its conditioner on these ``parameters``."""
    node = {key: value for key, value in architecture.items() if key not in ("kind", "name")}
    node = {"kind": architecture["kind"]} | node
    if is_slice_model or "parameters" in node:
        return node | {"parameters": parameters}
    if "latent" not in node:
        return node
    if not (conditioner := node.get("conditioner")):
        new = {"kind": "conditioners.parameters", "dim": 16, "parameters": parameters}
        return node | {"conditioner": new} if parameters else node
    return node | {"conditioner": conditioner | {"parameters": parameters}}
