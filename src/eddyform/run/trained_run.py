"""What a run folder holds of a trained model."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from eddyform.batch.preparation import Preparation
from eddyform.batch.spec import DataSpec
from eddyform.config.document import load_document
from eddyform.config.kinds import REGISTRY
from eddyform.config.machine import read_static_config
from eddyform.core.errors import CheckpointError, DataError, listed, suggest
from eddyform.datasets.access import CACHE, DataAccess
from eddyform.run.units import WITH_UPTS_STATISTICS
from eddyform.runfile.parts import PartPlan, model_name, plan_parts
from eddyform.runfile.preparing import Preparing
from eddyform.schema.parser import Parser
from eddyform.schema.recipe import Recipe
from eddyform.store.checkpoints import BEST, LAST, LATEST, Checkpoints, Snapshot
from eddyform.store.export_file import Export, read_export, with_calibration
from eddyform.store.migrations import upgrade_names
from eddyform.store.run_store import DATA_RECORD, RunStore
from eddyform.upt.flow_dataset import lacks_upts_statistics
from eddyform.upt.translation import supernodes_of

logger = logging.getLogger(__name__)

RESOLVED, CALIBRATION = "hp_resolved.yaml", "calibration.safetensors"


def open_model(path: Path, checkpoint: str | None, ema: bool | float, trust_code: bool) -> Export:
    """Read a trained model from a run folder or an exported file."""
    if path.is_dir():
        return TrainedRun(path, trust_code).calibrated(checkpoint, ema)
    if path.exists() and (checkpoint or ema):
        raise CheckpointError(f"{path} holds one set of weights. Choose a checkpoint or an average when exporting.")
    return read_export(path)


class TrainedRun:
    """A run folder with weights. Without ``trust_code`` no user's kind is imported, so reading it runs no code."""

    def __init__(self, root: Path, trust_code: bool) -> None:
        if not (root / RESOLVED).is_file():
            inside = [str(file.parent) for pattern in ("*", "*/*") for file in root.glob(f"{pattern}/{RESOLVED}")]
            hint = suggest("", inside) if inside else "Give <output_path>/<stage_name>/<stage_id>."
            raise CheckpointError(f"{root} is not a run folder: it has no {RESOLVED}. {hint}")
        self.root, full = root, root.resolve()
        self.store = RunStore(full.parent.parent, full.parent.name, full.name)
        self.store.status()  # refuses a newer format
        self.config = load_document(root / RESOLVED).plain()
        upgrade_names(self.config)
        self.records: dict[str, dict[str, Any]] = self.store.read_yaml(DATA_RECORD)  # the training set's is the first
        self._registry = replace(REGISTRY, imports=trust_code)

    @property
    def train_node(self) -> dict[str, Any]:
        nodes = {key: node for key, node in self.config["datasets"].items() if node is not None}
        return REGISTRY.spellings.plain_node(nodes.get("train") or next(iter(nodes.values())))

    @property
    def started_in(self) -> str | None:
        """The folder at which its relative paths begin."""
        return self.store.read_yaml("primitive/config.yaml").get("code/directory")

    def calibrated(self, checkpoint: str | None, ema: bool | float) -> Export:
        """Return ``export`` with the run's calibration, if it has one for these weights."""
        export, file = self.export(checkpoint, ema), self.root / CALIBRATION
        return with_calibration(export, file) if file.exists() else export

    def export(self, checkpoint: str | None, ema: bool | float) -> Export:
        parser = Parser(self._registry)
        model = parser.parse_kind(self.config["model"], "model", ("model",))
        plans = plan_parts(model)
        if not all(recipe.sound for recipe in (model, *(plan.recipe for plan in plans))):
            raise CheckpointError(f"cannot build the model of {self.root}: {parser.problems[0]}")
        tag = _tag(self.store.checkpoints, checkpoint, bool(ema))
        snapshot, average = self.store.checkpoints.load(tag), None
        weights = {plan.path: self._weights(plan, snapshot, tag, optional=bool(ema)) for plan in plans}
        if ema:
            average = self._average(snapshot, tag, ema)
            _overlay(weights, plans, model_name(model), snapshot, f"{average} model")
        parser = Parser(self._registry)
        nodes = self.config["datasets"]
        datasets = {key: node and parser.parse_kind(node, "dataset", ()) for key, node in nodes.items()}
        trainer = parser.parse_kind(self.config["trainer"], "trainer", ())
        preparing = Preparing(datasets, model, trainer)
        stamp: dict[str, Any] = next((payload for payload in snapshot.files.values() if "spec" in payload), {})
        spec = stamp.get("spec") or self._spec_from_data(preparing.training)
        if "preparation" in stamp:
            preparation = Preparation(**stamp["preparation"])
        else:  # UPT's checkpoints have none, for one, so it follows from the run file
            preparation = preparing.saved(DataSpec.from_dict(spec))
        arguments = trainer.arguments if trainer.entry else {}  # a user's objective may mean other things by them
        particle_terms, unroll = arguments.get("particle_terms"), arguments.get("unroll")
        reconstructs = particle_terms and particle_terms.setting("reconstruct_state")
        return Export(
            architecture=model.as_node() | {plan.path: plan.recipe.as_node() for plan in plans if plan.path},
            spec=spec,
            preparation=preparation,
            latent_rollouts=bool(reconstructs or trainer.setting("state_reconstruction_weight")),
            unrolled_in_latent=bool(unroll and unroll.setting("mode") == "latent"),
            layout=next(iter(self.records.values()), {}).get("layout"),
            origin={"run": self.store.stage_id, "checkpoint": tag, "average": average, "update": snapshot.update},
            weights=weights,
        )

    def _weights(self, plan: PartPlan, snapshot: Snapshot, tag: str, *, optional: bool) -> dict[str, Any]:
        if (plan.owner, "model") in snapshot.files:
            return dict(snapshot.files[plan.owner, "model"]["state_dict"])
        # A frozen part is the same in every checkpoint, and UPT saves an average apart from the other weights.
        checkpoints = self.store.checkpoints
        for final_tag in (LAST, LATEST):
            if checkpoints.path(plan.owner, final_tag, "model").is_file():
                payload = checkpoints.read(plan.owner, final_tag, "model")
                if plan.is_frozen or payload["abs_ckpt"]["update"] == snapshot.update:
                    return dict(payload["state_dict"])
        return {} if optional else dict(checkpoints.read(plan.owner, tag, "model")["state_dict"])

    def _average(self, snapshot: Snapshot, tag: str, ema: bool | float) -> str:
        stored = sorted({what.removesuffix(" model") for _, what in snapshot.files if what.startswith("ema=")})
        matching = [label for label in stored if ema is True or float(label.removeprefix("ema=")) == ema]
        if len(matching) == 1:
            return matching[0]
        remedy = f"Choose the factor of {' or '.join(stored)}." if stored else "An ema_callback saves one with 'last'."
        raise CheckpointError(f"the checkpoint '{tag}' of {self.root} has {len(matching)} such averages. {remedy}")

    def _spec_from_data(self, dataset: Recipe) -> dict[str, Any]:
        """UPT's checkpoints say nothing about their data."""
        static, need = read_static_config(None), f"the checkpoints of {self.root} lack the units of their data"
        if not dataset.sound:
            raise CheckpointError(f"{need}, and its training set cannot be built.")
        if lacks_upts_statistics(dataset):
            raise CheckpointError(f"{self.root} {WITH_UPTS_STATISTICS}")
        roots = {key: path for key, path in static.global_dataset_paths.items() if path is not None}
        provided = {"access": DataAccess(cache=static.output_path / CACHE, roots=roots), "reference": None}
        try:
            return asdict(dataset.build(provided | {"supernodes": supernodes_of(dataset)}).spec)
        except DataError as error:
            raise DataError(f"{need}, so the training set is needed: {error}") from error


def _tag(checkpoints: Checkpoints, wanted: str | None, averaged: bool) -> str:
    tags = checkpoints.tags()
    final = [file for file in checkpoints.files_of(LAST) if averaged or file.name.endswith(f"{LAST} model.th")]
    if wanted is None and not final and LATEST in tags:
        logger.warning(f"{checkpoints.folder} has no final weights, so these are its '{LATEST}'")
        return LATEST
    if wanted is None and not final and (whole := checkpoints.whole_weights()):
        raise CheckpointError(
            f"{checkpoints.folder} has no final weights, but it has {listed(whole)}. Add --checkpoint {whole[0]}"
        )
    if wanted != "best":
        return checkpoints.resolve(wanted or LAST, "*model" if averaged else "model")
    best = [tag for tag in tags if tag.startswith(BEST) and ".tolerance" not in tag]
    if len(best) != 1:
        remedy = suggest("", best) if best else "A best_checkpoint_callback saves one."
        raise CheckpointError(f"{checkpoints.folder} has {len(best)} best checkpoints. {remedy}")
    return best[0]


def _overlay(
    weights: dict[str, dict[str, Any]], plans: list[PartPlan], whole: str, snapshot: Snapshot, what: str
) -> None:
    """Put an average in the place of the ``weights``. It may be of the model, of a part, or of a module inside one."""
    paths = {plan.owner: plan.path for plan in plans}
    averages = {owner: payload for (owner, kind), payload in snapshot.files.items() if kind == what}
    for owner, payload in averages.items():
        prefix = paths.get(owner, owner.removeprefix(whole))
        for name, value in payload["state_dict"].items():
            full = f"{prefix}.{name}".lstrip(".")
            part = "" if "" in weights else full.partition(".")[0]
            weights[part][full.removeprefix(f"{part}.")] = value
