"""Whether the spread of an ensemble is as large as its error, where the input has the frames that follow."""

import logging
from collections.abc import Iterator

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import SPREAD
from eddyform.cases.start import Start
from eddyform.inference.outputs.files import Timed
from eddyform.metrics.fields import spread_over_error

logger = logging.getLogger(__name__)


def with_spread_checked(frames: Iterator[Timed], spec: DataSpec, start: Start, members: int) -> Iterator[Timed]:
    """Yield ``frames``, which begin with the present one. After the last, log each field's spread over its error."""
    source, case, now = start.source, start.name, start.frame
    fields, compared = spec.grouped(spec.fields), 0
    sums = {name: np.zeros(2) for name in fields}
    for step, (time, frame) in enumerate(frames, start=now):
        if now < step < source.num_frames(case):
            truth = source.frame(case, step).double().numpy()
            compared += 1
            for name, channels in fields.items():
                error = frame[name].reshape(len(truth), -1) - truth[:, list(map(source.channels.index, channels))]
                sums[name] += np.square(frame[name + SPREAD]).sum(), np.square(error).sum()
        yield time, frame
    if compared:
        ratios = ", ".join(f"{name} {spread_over_error(pair[0], pair[1], members):.2f}" for name, pair in sums.items())
        logger.info(f"{case}: spread over error, which should be 1, against its {compared} later frames: {ratios}")
