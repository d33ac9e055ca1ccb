"""The members of an ensemble, which one model gives for one input under different noise."""

from dataclasses import replace

from torch import Tensor, nn

from eddyform.batch.batch import MEMBER, Batch
from eddyform.batch.collating import collate
from eddyform.core.errors import SettingError
from eddyform.models.contract import offers_of

_SEEDS_APART = 2**20


def as_member(batch: Batch, member: int) -> Batch:
    """Set the member's seed. It differs between samples in training, but not in scores and predictions."""
    return replace(batch, conditions=batch.conditions | {MEMBER: batch.seeds // _SEEDS_APART + member})


def all_members(batch: Batch, members: int) -> Batch:
    """Repeat the whole batch once for each member, one after the other."""
    return collate([as_member(batch, member) for member in range(members)])


def mean_over_members(rows: Tensor, members: int) -> Tensor:
    """[members * N, ...] -> [N, ...]"""
    return rows.unflatten(0, (members, -1)).mean(dim=0)


def has_members(model: nn.Module) -> bool:
    return any(offers_of(module).members for module in model.modules())


def check_members(model: nn.Module, key: str) -> None:
    if not has_members(model):
        raise SettingError(key, "needs a model with noise_dim, without which all its members are the same.")
