"""Randomness is derived from where it is used, never stored, so a resume has none to restore."""

import hashlib
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch


def derive_seed(*parts: int | str) -> int:
    """Return a 63-bit seed that depends on ``parts`` alone: the same in every process and on every machine."""
    digest = hashlib.blake2b("\x1f".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def derive_generator(*parts: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*parts))


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that dropout uses. ``torch.manual_seed`` would visit every backend, which is slow."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global CPU generators for code that cannot be handed one, and put them back afterwards."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


@dataclass(frozen=True)
class Draw:
    """The randomness of one sample: its ``position`` in one ``epoch`` of one ``stream``.

    No rank and no worker enters it, so a sample is the same under any layout.

    Attributes:
        is_scored: The sample is for an evaluation or a prediction, and not for training.
        is_whole: It is to have all points of its case, and to skip the steps that prepare it.
    """

    run_seed: int
    stream: str
    epoch: int
    position: int
    is_scored: bool = False
    is_whole: bool = False

    @classmethod
    def fixed(cls, seed: int, index: int) -> "Draw":
        """Return the draw of a sample that is to be the same in every epoch and every run."""
        return cls(seed, "fixed", 0, index)

    def seed(self, purpose: str) -> int:
        return derive_seed(self.run_seed, self.stream, self.epoch, self.position, purpose)

    def uniform(self, purpose: str) -> float:
        """Return a random number from 0 up to 1."""
        return (self.seed(purpose) >> 10) / 2**53

    def keys(self, purpose: str) -> list[int]:
        """Return four independent numbers of 31 bits, from which ``core.draws`` computes rows."""
        text = f"{self.run_seed} {self.stream} {self.epoch} {self.position} {purpose}"
        return [key >> 1 for key in struct.unpack("<4I", hashlib.blake2b(text.encode(), digest_size=16).digest())]

    def generator(self, purpose: str) -> torch.Generator:
        """Return a generator that is independent of the one for any other purpose or sample."""
        return torch.Generator().manual_seed(self.seed(purpose))

    def paired(self) -> "Draw":
        """Return the draw that positions 2i and 2i + 1 have in common."""
        return replace(self, stream=f"{self.stream}/pair", position=self.position // 2)

    def for_preparation(self) -> "Draw":
        """Return the draw that chooses the points that a model sees, its supernodes and its neighbours.

        It is one and the same for all scored samples, so that predicting a case gives what its evaluation gave.
        """
        return PREDICTION_DRAW if self.is_scored else self


PREDICTION_DRAW = Draw(0, "prediction", 0, 0, is_scored=True)
WHOLE_DRAW = replace(PREDICTION_DRAW, is_whole=True)
