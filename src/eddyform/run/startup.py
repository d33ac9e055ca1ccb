"""Getting torch imported sooner."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_torch() -> Iterator[None]:
    """Keep the cycle collector away from what is imported inside, which it would search again and again in vain.

    What is alive at the end is never searched again, so a process that may already hold tensors is left as it is.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
