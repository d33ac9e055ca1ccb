"""Where the patches and zones of a case lie, and the shape of a profile, in numbers that another mesh hardly changes.

Each name ends in ``PLACE``, so two cases count as alike while its number differs by less than ``leeway_of`` it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eddyform.sources.constant_names import LOG, PLACE
from eddyform.sources.formats.openfoam.vtk_reader import Faces, unit_vectors

_SLIGHT = 0.01  # of a patch's area: what faces an axis by less may be an artefact of meshing
_MINOR = 0.05  # of the faces of all patches: a patch with fewer is too coarse to have a reliable shape
_WAVES = 3  # half waves of a cosine across a patch
_EVEN = 1e-4  # of a profile's size: a variation that may be rounding


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """The F faces of a patch: centres [F, 3], areas [F], unit normals [F, 3], and the box [2, 3] around them."""

    centres: np.ndarray
    areas: np.ndarray
    normals: np.ndarray
    box: np.ndarray

    @classmethod
    def joined(cls, shares: Sequence[tuple[Faces, np.ndarray]]) -> "Sheet":
        """Join the faces in several pieces, each of which comes with the points of its mesh."""
        measured = [faces.centres_and_areas(points) for faces, points in shares]
        centres, vectors = map(np.concatenate, zip(*measured, strict=True))
        box = box_around([points[faces.points] for faces, points in shares])
        areas = np.linalg.norm(vectors, axis=1).clip(min=np.finfo(float).tiny)  # those on a wedge's axis have none
        return cls(centres=centres, areas=areas, normals=unit_vectors(vectors), box=box)

    @property
    def facing(self) -> np.ndarray:
        """The share [3] of the area that faces each axis."""
        return np.asarray(np.average(self.normals**2, axis=0, weights=self.areas))


def box_around(clouds: Sequence[np.ndarray]) -> np.ndarray:
    """Return the lowest and the highest coordinates [2, 3] of several sets of points [N, 3]."""
    columns = np.ascontiguousarray(np.concatenate(clouds).T)
    return np.stack([columns.min(axis=1), columns.max(axis=1)])


def patch_places(sheets: Mapping[str, Sheet], domain: np.ndarray) -> dict[str, float]:
    """Return the box of each patch within the ``domain``, and what tells a patch that is not flat from its mirror."""
    figures: dict[str, float] = {}
    num_faces = sum(len(sheet.areas) for sheet in sheets.values())
    for name, sheet in sheets.items():
        figures |= _ends(f"the patch {name}", sheet.box, domain)
        if len(sheet.areas) < _MINOR * num_faces:
            continue
        axes = np.flatnonzero((sheet.facing > _SLIGHT) & (sheet.facing < 1 - _SLIGHT))
        for faced in axes:
            middle = np.average(sheet.centres, axis=0, weights=sheet.areas * sheet.normals[:, faced] ** 2)
            for axis in axes:
                figures[f"the patch {name} faces {'xyz'[faced]}, along {'xyz'[axis]}"] = _shares(middle, sheet.box)[
                    axis
                ]
        for first, second in combinations(axes, 2):
            tilt = np.average(sheet.normals[:, first] * sheet.normals[:, second], weights=sheet.areas)
            figures[f"the patch {name} leans between {'xyz'[first]} and {'xyz'[second]}"] = tilt
    return _as_places(figures)


def zone_places(name: str, box: np.ndarray, volume: float, domain: np.ndarray) -> dict[str, float]:
    """Return the ``box`` of a zone within the ``domain``, its size, and how much of it the zone is."""
    extents = zip("xyz", np.ptp(_shares(box, domain), axis=0), strict=True)
    sizes = {f"{name}, the share of its extent along {axis}": extent for axis, extent in extents}
    sizes[f"{name}, the share of its box that its cells fill"] = volume / np.ptp(box, axis=0).prod()
    return _as_places(_ends(name, box, domain)) | _as_logs(sizes)


def point_places(name: str, point: np.ndarray, centres: np.ndarray, domain: np.ndarray) -> dict[str, float]:
    """Return where a point lies within the box of the cells' ``centres``, in which a corner cell is 0 or 1."""
    shares = _shares(point, centres).clip(0, 1)
    return _as_places({f"{name} lies along {'xyz'[axis]}": shares[axis] for axis in _resolved(centres, domain)})


def profile_figures(name: str, values: np.ndarray, sheet: Sheet) -> dict[str, float]:
    """Return the size, the direction and the longest waves of the ``values`` [F, k] on a patch."""
    weights = sheet.areas / sheet.areas.sum()
    mean, size = weights @ values, np.sqrt(weights @ np.square(values).sum(axis=1))
    if not 0 < size < np.inf:
        return {}
    shares, parts = _shares(sheet.centres, sheet.box), {"mean": mean / size}
    waves = {
        f"wave {count} along {'xyz'[axis]}": weights * np.cos(count * np.pi * shares[:, axis]) @ (values - mean) / size
        for axis in _resolved(box_around([sheet.centres]), sheet.box)
        if sheet.facing[axis] < 1 - _SLIGHT
        for count in range(1, _WAVES + 1)
    }
    # A temperature in kelvin varies by little of its size, so the waves are measured against each other.
    contrast = np.linalg.norm(list(waves.values())) + _EVEN
    parts |= {wave: amplitudes / contrast for wave, amplitudes in waves.items()}
    subject, figures = f"the profile of {name}", {}
    for part, components in parts.items():
        for k, value in enumerate(components):
            figures[f"{subject} has its {part}{f' [{k}]' if len(mean) > 1 else ''}"] = value
    return _as_logs({f"{subject}, its size": size, f"{subject}, its contrast": contrast}) | _as_places(figures)


def _resolved(centres: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the axes along which there is more than one layer, given the boxes around its centres and all of it."""
    return np.flatnonzero(np.ptp(centres, axis=0) > np.ptp(box, axis=0) / 4)


def _ends(name: str, box: np.ndarray, domain: np.ndarray) -> dict[str, float]:
    ends = zip(("begins", "ends"), _shares(box, domain), strict=True)
    return {f"{name} {end} along {'xyz'[axis]}": share for end, shares in ends for axis, share in enumerate(shares)}


def _shares(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    extents = np.ptp(box, axis=0)
    return np.asarray((points - box[0]) / np.where(extents > 0, extents, 1))


def _as_places(figures: Mapping[str, float]) -> dict[str, float]:
    return {f"{name} {PLACE}": round(float(value), 3) + 0.0 for name, value in figures.items()}


def _as_logs(sizes: Mapping[str, float]) -> dict[str, float]:
    return {f"{name} {LOG}": round(float(np.log(size)), 3) + 0.0 for name, size in sizes.items()}
