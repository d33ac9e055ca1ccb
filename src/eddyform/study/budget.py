"""Fitting the choices of ``init``, which are for a few minutes on two cores, to a budget of time on this machine."""

import math

import torch

from eddyform.study.choices import Choices

_USUAL_MINUTES = 3.0  # on two cores
_GAIN_OF_CORES = 0.7  # the power of their number, since small models use many of them poorly
# In width and batch. A GPU makes no more updates than two cores, since the host launches each kernel.
_GAIN_OF_A_GPU = 30.0
_SHORT_RUN = 0.1  # of the usual work: some hundred updates, which get further with longer steps
_ROUND_WIDTH, _MOST_GROWTH = 8, 8.0


def fit_to_minutes(choices: Choices, minutes: float) -> None:
    """Make the ``choices`` train for ``minutes`` in all. The work goes to the width, the batch and more updates."""
    if choices.family == "pod":
        return
    has_a_gpu, cores = torch.cuda.is_available(), torch.get_num_threads()
    speed = _GAIN_OF_A_GPU if has_a_gpu else (cores / 2) ** _GAIN_OF_CORES
    if folds := choices.cross_validation:  # After the first model, the others train side by side on the CPU.
        at_once = 1 if has_a_gpu else min(cores, folds - 1)
        minutes /= 1 + math.ceil((folds - 1) / at_once)
        speed /= at_once**_GAIN_OF_CORES
    work = speed * minutes / _USUAL_MINUTES
    if choices.family == "grid" and work < _SHORT_RUN:
        choices.lr *= 2
    # The cost of an update grows with the square of the width, and with the batch.
    growth = min(max(work, 1) ** 0.2, _MOST_GROWTH)
    if choices.dim:
        choices.dim = _ROUND_WIDTH * round(choices.dim * growth / _ROUND_WIDTH)
    samples = choices.split_sizes["train"] if not choices.input_frames else math.inf
    choices.batch_size = max(int(min(choices.batch_size * growth, samples)), choices.batch_size)
    length = minutes / _USUAL_MINUTES if has_a_gpu else work / growth**3
    choices.updates = max(int(round(choices.updates * length, -2)), 100)
    choices.minutes = float(f"{minutes:.3g}")
