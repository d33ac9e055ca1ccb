"""Parameter studies in memory, for the tests of splits and of the checks."""

import numpy as np
import torch

from eddyform.fields.types import Field
from eddyform.sources.source import Source

LINE = np.linspace(0, 1, 7)[:, None]


class Study(Source):
    """A case for each row of the ``parameters``. ``frames`` has [T, N, C] for each, by default all different."""

    origin = "study"

    def __init__(self, frames=None, fields=("p",), positions=None, **parameters):
        count = len(frames) if frames is not None else len(next(iter(parameters.values())))
        self.cases = [f"c{number}" for number in range(count)]
        self.fields = tuple(each if isinstance(each, Field) else Field(each, (each,)) for each in fields)
        noise = np.random.default_rng(1).random((count, 1, len(LINE), len(fields)))
        self.values, self.places, self.columns = list(noise if frames is None else frames), positions, parameters

    def num_frames(self, case):
        return len(self.values[int(case[1:])])

    def positions(self, case):
        return torch.tensor(LINE if self.places is None else self.places[int(case[1:])])

    def frame(self, case, step):
        return torch.tensor(self.values[int(case[1:])][step])

    def parameters(self, case):
        return self.parameters_at(case, 0)

    def parameters_at(self, case, step):
        rows = {name: np.atleast_1d(column[int(case[1:])]) for name, column in self.columns.items()}
        return {name: float(row[min(step, len(row) - 1)]) for name, row in rows.items()}


def column(source, name, cases):
    return np.array([source.parameters(case)[name] for case in cases])


def noise(cases, frames=1, channels=1):
    return np.random.default_rng(2).random((cases, frames, len(LINE), channels))
