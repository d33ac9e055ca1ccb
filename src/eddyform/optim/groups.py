"""How the learning rate follows the batch size, and which parameters get other settings than the rest."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated

from eddyform.core.schema import Bounds, NonNegativeFloat, PositiveFloat


@dataclass(frozen=True, kw_only=True)
class LinearScaler:
    """Peak learning rate = lr * effective_batch_size / divisor."""

    divisor: PositiveFloat = 256

    def __call__(self, lr: float, batch_size: int) -> float:
        return lr * batch_size / self.divisor


class SqrtScaler(LinearScaler):
    """Peak learning rate = lr * sqrt(effective_batch_size / divisor)."""

    def __call__(self, lr: float, batch_size: int) -> float:
        return lr * math.sqrt(batch_size / self.divisor)


class NoScaler:
    """Peak learning rate = lr."""

    def __call__(self, lr: float, batch_size: int) -> float:
        return lr


@dataclass(frozen=True)
class Treatment:
    """What sets a parameter apart. Parameters with equal treatments share a group."""

    weight_decay: float | None = None
    lr_scale: float = 1.0

    @property
    def name(self) -> str:
        """Return the group's name in metric keys, such as ``weight_decay=0e0``. The default group's is empty."""
        changed = {key: value for key, value in vars(self).items() if value != getattr(Treatment, key)}
        return "&".join(f"{key}={_compact(value)}" for key, value in changed.items())


@dataclass(frozen=True, kw_only=True)
class WeightDecayByName:
    """A fixed weight decay for the parameters that match ``name``, which may hold wildcards."""

    name: str
    value: NonNegativeFloat

    def __call__(self, parameter_name: str, treatment: Treatment, names: Sequence[str]) -> Treatment | None:
        return replace(treatment, weight_decay=self.value) if fnmatchcase(parameter_name, self.name) else None


@dataclass(frozen=True, kw_only=True)
class LrScaleByName:
    """Multiplies the learning rate of the parameters that match ``name``, which may hold wildcards."""

    name: str
    scale: NonNegativeFloat

    def __call__(self, parameter_name: str, treatment: Treatment, names: Sequence[str]) -> Treatment | None:
        if not fnmatchcase(parameter_name, self.name):
            return None
        return replace(treatment, lr_scale=treatment.lr_scale * self.scale)


@dataclass(frozen=True, kw_only=True)
class LayerwiseLrDecay:
    """For fine-tuning: each of a part's blocks learns ``decay`` times as fast as what follows it.

    Layers after the last block keep the full rate, as does a part without blocks. Those before the first count
    as one more block.
    """

    decay: Annotated[float, Bounds(above=0, at_most=1)]

    def __call__(self, parameter_name: str, treatment: Treatment, names: Sequence[str]) -> Treatment | None:
        blocks = [match and match[0] for match in (re.match(r"(.*\.)?(blocks|layers)\.\d+", name) for name in names)]
        if not any(blocks):
            return treatment
        place = names.index(parameter_name)
        ahead = len(set(filter(None, blocks[place:])))
        is_first = not any(blocks[: place + 1])
        return replace(treatment, lr_scale=treatment.lr_scale * self.decay ** (ahead + is_first))


def _compact(value: float) -> str:
    mantissa, exponent = f"{value:.3e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"
