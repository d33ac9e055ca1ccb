"""Importing torch for a run: sooner, and with threads that share a busy machine well."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Every operation waits for its slowest thread. By default the others spin for milliseconds meanwhile, on the very
# cores that the slow one needs. Waiting less changes no result, whereas using fewer threads would change the rounding.
_SPINS_BEFORE_SLEEPING = "1000"


@contextmanager
def importing_torch() -> Iterator[None]:
    """Keep the cycle collector away from what is imported inside, which it would search again and again in vain.

    What is alive at the end is never searched again, so a process that may already hold tensors is left as it is.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS_BEFORE_SLEEPING)  # OpenMP reads it when torch is imported
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
