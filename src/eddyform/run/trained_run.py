"""What a run folder holds of a trained model: its weights, and where its cases are."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from eddyform.batch.preparation import Preparation
from eddyform.batch.spec import CaseDigests, DataSpec, field_range_key
from eddyform.cases.conforming import with_names_of
from eddyform.config.document import load_document
from eddyform.config.kinds import REGISTRY
from eddyform.config.machine import read_static_config
from eddyform.core.errors import CheckpointError, DataError, listed, suggest
from eddyform.core.names import user_path
from eddyform.datasets.access import CACHE, DataAccess
from eddyform.datasets.digests import case_digests, dataset_digest
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.run.units import WITH_UPTS_STATISTICS
from eddyform.runfile.parts import PartPlan, model_name, plan_parts
from eddyform.runfile.preparing import Preparing
from eddyform.schema.parser import Parser
from eddyform.schema.recipe import Recipe
from eddyform.sources.layout import parse_layout
from eddyform.sources.opening import open_with_fields
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool, survey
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
        self._nodes = {key: node for key, node in self.config["datasets"].items() if node is not None}
        self._train_key = "train" if "train" in self._nodes else next(iter(self._nodes))
        self._registry = replace(REGISTRY, imports=trust_code)

    @property
    def train_node(self) -> dict[str, Any]:
        return REGISTRY.spellings.plain_node(self._nodes[self._train_key])

    @property
    def trained_keys(self) -> list[str]:
        """The key of the training set, and those of the datasets that are mixed with it."""
        return [self._train_key, *(self.train_node.get("mixed_with") or ())]

    @property
    def cache(self) -> Path | None:
        """The folder in which the run has left the survey of its cases, unless the run was moved away from it."""
        cache = self.store.output_path / CACHE
        return cache if cache.is_dir() else None

    def recorded_cases(self) -> Iterator["RecordedCases"]:
        """Yield the cases of each ``simulation_dataset``, the training set first. Other kinds do not record theirs."""
        if not is_simulation(self._nodes[self._train_key]):
            return
        for key in dict.fromkeys((self._train_key, *self._nodes)):
            if is_simulation(self._nodes[key]) and "cases" in self.records.get(key, {}):
                yield RecordedCases(self, key)

    def relocated(self, node: dict[str, Any]) -> dict[str, Any]:
        """Make a dataset's relative paths start where the run did. If that folder is gone, they stay as they are."""
        started_in = self.store.read_yaml("primitive/config.yaml").get("code/directory")
        paths = {key: Path(started_in, node[key]) for key in ("path", "global_root") if started_in and node.get(key)}
        return node | {key: str(path) for key, path in paths.items() if path.exists()}

    def calibrated(self, checkpoint: str | None, ema: bool | float) -> Export:
        """Return ``export`` with the run's calibration, if it has one for these weights."""
        export, file = self.export(checkpoint, ema), self.root / CALIBRATION
        if file.exists():
            return with_calibration(export, file)
        if self.config.get("cross_validation"):
            remedy = f"Wait for the run to end, or finish them with: eddyform calibrate {self.root}"
            logger.warning(f"the run's folds are not finished, so one model answers, without intervals. {remedy}")
        return export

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


class RecordedCases:
    """The cases of a run's ``simulation_dataset`` called ``key``."""

    def __init__(self, run: TrainedRun, key: str) -> None:
        self._run, self.key = run, key
        self._node = node = run.relocated(run.config["datasets"][key])
        self.path = user_path(node["path"])
        self.layout = parse_layout(node["layout"], str(run.root)) if node.get("layout") else None
        self.names: list[str] = run.records[key]["cases"]
        self.is_trained_on = key in run.trained_keys

    def for_model(self, predictor: Predictor, names: list[str] | None = None) -> InputCases:
        return InputCases(predictor=predictor, path=self.path, layout=self.layout, chosen=names or self.names)

    def digests(self, spec: DataSpec, cache: Path | None) -> CaseDigests:
        """Return the digests of what the files hold today, of the cases that can still be read."""
        return case_digests(*self._surveyed(spec, cache), spec)

    def have_changed(self, spec: DataSpec) -> bool:
        """Say whether any case is gone, or holds other numbers than the run has read."""
        source, cases = self._surveyed(spec, self._run.cache)
        if len(cases) < len(self.names):
            return True
        if (digest := self._run.records[self.key].get("digest")) is not None:  # older runs have none
            return dataset_digest(source, cases, spec) != digest
        is_main = self.key == next(iter(self._run.records)) and self._node.get("split", "train") == "train"
        gave_the_statistics = self.is_trained_on and is_main and not self._node.get("units_from")
        return gave_the_statistics and _leave_the_ranges(with_names_of(source, spec), cases, spec)

    def _surveyed(self, spec: DataSpec, cache: Path | None) -> tuple[Source, list[CaseSummary]]:
        source = open_with_fields(self.path, self.layout, (*spec.fields, *spec.given_channels))
        present = set(source.cases)
        cases = survey(source, [name for name in self.names if name in present], cache)
        return source, [case for case in cases if not case.problems]


def _leave_the_ranges(source: Source, cases: Sequence[CaseSummary], spec: DataSpec) -> bool:
    """Say whether a parameter or a field of the ``cases`` has a value that none had in training."""
    pooled = pool(cases)
    extremes = {name: figures[2:] for name, figures in pooled.parameters.items()}
    for name, least, most in zip(source.channels, pooled.minimum, pooled.maximum, strict=True):
        extremes[field_range_key(name, spec.parameters)] = (least, most)
    for name, (low, high) in spec.ranges.items():
        least, most = extremes.get(name, (low, high))
        rounding = 1e-5 * max(abs(low), abs(high))
        if least < low - rounding or most > high + rounding:
            return True
    return False


def is_simulation(node: dict[str, Any]) -> bool:
    return Parser(replace(REGISTRY, imports=False)).parse_kind(node, "dataset", ()).plain_kind == "simulation_dataset"
