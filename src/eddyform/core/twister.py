"""Numbers from far down the stream of torch's Mersenne twister, without making those before them.

The twister is linear over single bits. So its state after n steps is the XOR of some of its first 19,937 states: those
whose powers are in t^n modulo its characteristic polynomial (Haramoto et al. 2008). Here a polynomial is an integer,
with a bit for each power of t.
"""

from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# MT19937, from Matsumoto and Nishimura 1998, where they are n, m, a and p.
_WORDS, _MIDDLE, _TWIST, _DEGREE = 624, 397, 0x9908B0DF, 19_937
_STRIDE = 2**16  # Jumps are multiples of this, so that meshes of about one size share their polynomial.
_SHORTEST_JUMP = 8 * _STRIDE  # Fewer numbers are quicker to make and throw away.
_STATES_AT_ONCE = 128  # which stay in the processor's cache


def twister_numbers(seed: int, skipped: int, count: int) -> np.ndarray:
    """[count] the 32-bit numbers that follow the first ``skipped``. NumPy has promised to keep this stream."""
    twister = np.random.RandomState(seed % 2**32)
    if skipped >= _SHORTEST_JUMP:
        strides, skipped = divmod(skipped, _STRIDE)
        _jump(twister, _power_of_t(strides * _STRIDE))
    return twister.randint(0, 2**32, skipped + count, dtype=np.uint32)[skipped:]


def _jump(twister: np.random.RandomState, polynomial: int) -> None:
    """Move a fresh ``twister`` on by the power of t that ``polynomial`` is the remainder of."""
    numbers = twister.randint(0, 2**32, _DEGREE + _WORDS, dtype=np.uint32)
    states = sliding_window_view(_untempered(numbers), _WORDS)
    bits = np.unpackbits(np.frombuffer(polynomial.to_bytes(_DEGREE // 8 + 1, "little"), np.uint8), bitorder="little")
    powers, state = np.flatnonzero(bits), np.zeros(_WORDS, np.uint32)
    for first in range(0, len(powers), _STATES_AT_ONCE):
        state ^= np.bitwise_xor.reduce(states[powers[first : first + _STATES_AT_ONCE]])
    twister.set_state(("MT19937", state, 0, 0, 0.0))


def _untempered(numbers: np.ndarray) -> np.ndarray:
    """The words of the state that the twister gave out as ``numbers``."""
    words = numbers ^ numbers >> 18
    words ^= words << 15 & 0xEFC60000
    known = words
    for _ in range(4):  # each round puts seven more bits right
        known = words ^ (known << 7 & 0x9D2C5680)
    return known ^ known >> 11 ^ known >> 22


@lru_cache(maxsize=4096)
def _power_of_t(exponent: int) -> int:
    """Modulo the characteristic polynomial."""
    if exponent < _DEGREE:
        return 1 << exponent
    # Squaring a polynomial over bits doubles each power, which is reading its binary digits in base 4.
    power = int(f"{_power_of_t(exponent // 2):b}", 4) << exponent % 2
    while (excess := power.bit_length() - _DEGREE) > 0:
        # The polynomial's second highest power is far below its highest, so many bits can be cancelled at once.
        shift = max(excess - (_DEGREE - _characteristic_powers()[-2]), 0)
        quotient, multiple = power >> _DEGREE + shift, 0
        for each in _characteristic_powers():
            multiple ^= quotient << each
        power ^= multiple << shift
    return power


@cache
def _characteristic_powers() -> tuple[int, ...]:
    """The powers of t in the characteristic polynomial, ascending, by the closed form in the twister's paper."""
    polynomial = 1
    for bit in range(32):
        lowered = int(bit < 31)
        polynomial = (polynomial << _WORDS - lowered) ^ (polynomial << _MIDDLE - lowered)
        polynomial ^= _TWIST >> bit & 1
    return tuple(power for power in range(_DEGREE + 1) if polynomial >> power & 1)
