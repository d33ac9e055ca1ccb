"""Which parameters describe the shape of a case, and how to read their values off a shape."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ShapeLaw:
    """Each such parameter as a linear function of the distances from P fixed places to the shape.

    Attributes:
        probes: [P, D] those places, in physical units.
        weights: [P + 1] by parameter, with the constant last.
        tolerances: By parameter, how far the function may be off for a shape that agrees with it.
    """

    probes: tuple[tuple[float, ...], ...]
    weights: dict[str, tuple[float, ...]]
    tolerances: dict[str, float]
