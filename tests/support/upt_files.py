"""What the tests against UPT's own files share."""

import numpy as np
import torch
import yaml

from eddyform import Clock, Draw
from eddyform.batch.collating import collate
from eddyform.batch.needs import NO_DEMAND
from eddyform.config.kinds import REGISTRY
from eddyform.datasets.access import DataAccess
from eddyform.datasets.pipeline import Pipeline
from eddyform.runfile.parts import part_name
from eddyform.runfile.preparing import Preparing
from eddyform.schema.parser import Parser
from eddyform.store.checkpoints import Checkpoints
from eddyform.tasks.objective import run_objective
from eddyform.upt.translation import supernodes_of


def recipe(role, node):
    parser = Parser(REGISTRY)
    parsed = parser.parse_kind(node, role, ())
    assert parser.problems == []
    return parsed


def dataset_of(node, cache, reference=None, demand=NO_DEMAND, trainer=None):
    parsed = recipe("dataset", node)
    provided = {"access": DataAccess(cache=cache), "reference": reference, "supernodes": supernodes_of(parsed)}
    dataset, settings = parsed.build(provided | {"demand": demand}), parsed.build_common()
    trainer = recipe("trainer", (trainer or {"objective": "fields"}) | {"max_epochs": 1, "effective_batch_size": 2})
    preparing = Preparing({"train": parsed}, recipe("model", {"kind": "tests.support.kinds.Mlp"}), trainer)
    return Pipeline(dataset, preparing.steps("train", settings, dataset.spec), wrappers=settings.dataset_wrappers)


def batch_of(dataset, indices):
    return collate([dataset.sample(index, Draw(0, "", 0, index)) for index in indices])


class Golden:
    """One folder of golden/: its arrays, and its model and objective as this project builds them."""

    def __init__(self, source):
        self.source = source
        self.arrays = {name: torch.from_numpy(value) for name, value in np.load(source / "io.npz").items()}
        self.meta = yaml.safe_load((source / "meta.yaml").read_text())
        self.trainer = recipe("trainer", self.meta["trainer"] | {"max_epochs": 1, "effective_batch_size": 2})

    def load(self, spec):
        node = yaml.safe_load((self.source / "model.yaml").read_text())["model"]
        self.spec, self.model = spec, recipe("model", node).build({"spec": spec}).eval().requires_grad_(False)
        self.objective = self.trainer.build({"spec": spec})
        for path, part in self.model.named_children():
            owner = f"{node['kind']}.{part_name(node['kind'], path)}"
            part.load_state_dict(Checkpoints(self.source).read(owner, "last", "model")["state_dict"])

    def matches(self, found, name):
        torch.testing.assert_close(found, self.arrays[name].reshape(found.shape), rtol=0, atol=1e-5)

    def losses_match(self, batch):
        sums = run_objective(self.objective, self.model, batch, Clock(0, 2, 1)).sums
        losses = {term: sums[term].sum() / count.sum() for term, count in self.objective.counts(batch).items()}
        for term, loss in (losses | {"total": sum(losses.values())}).items():
            self.matches(loss, f"loss_{term}")
