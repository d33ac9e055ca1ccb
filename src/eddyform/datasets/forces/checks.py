"""Checking a force against the one that the solver left beside the case."""

from dataclasses import replace

import numpy as np

from eddyform.core.errors import SettingError
from eddyform.datasets.forces.settings import PER_DENSITY, in_si
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.quantities.force import OPENFOAM_SHEAR, SettledForce
from eddyform.sources.source import SolverForce

_TOLERANCE = 0.01  # of the size of the solver's force
_DIGITS = 1e-5  # of a field: what files in text keep by default


class ForceChecks:
    """Compares the forces from the true fields of some cases with the solver's. Raises SettingError if they differ."""

    def __init__(self, walls: SolvedWalls) -> None:
        self._walls = walls
        self._checked: set[tuple[object, ...]] = set()

    def check(self, force: SettledForce) -> None:
        if force.pressure != "p" or force.shear not in (None, OPENFOAM_SHEAR):  # all that a table is computed from
            return
        for case in self._walls.shapes:
            for stated in self._walls.source.solver_forces(case):
                key = (case, stated.name, force.shear, force.shear_factor)
                if key not in self._checked and self._can_compare(force, stated):
                    self._checked.add(key)
                    self._compare(case, force, stated)

    def check_drag(self, force: SettledForce) -> None:
        """Refuse a force on all walls whose drag has the other sign than the result of that name, in every case.

        The result may be in any unit, or be that of some of the walls, so its size says nothing.
        """
        walls = self._walls
        if force.flow_direction is None or force.pressure_only or not walls.covers_all_walls(force):
            return
        products = []
        for case in walls.shapes:
            results = {name.lower(): value for name, value in walls.source.results(case).items()}
            if "drag" not in results:
                return
            drag = sum(walls.force(case, force, wall, walls.holder(wall))["drag"] for wall in force.regions)
            products.append(drag * results["drag"] if results["drag"] > 0 else 0)
        if max(products) < 0:
            problem = "gives a negative drag in cases whose results have a positive one"
            raise SettingError("flow_direction", f"{problem}. Correct it, or fluid or shear_factor.")

    def _can_compare(self, force: SettledForce, stated: SolverForce) -> bool:
        walls = self._walls
        patches = set(stated.patches)
        if not (patches & set(force.regions) or force.region is None) or not patches <= set(walls.source.regions):
            return False
        return all(walls.has(patch, field) for patch in patches for field in force.fields)

    def _compare(self, case: str, force: SettledForce, stated: SolverForce) -> None:
        walls, shape = self._walls, self._walls.shapes[case]
        is_per_density = in_si(walls.region(stated.patches[0]).units.fields.get("p"))[0] == PER_DENSITY
        density = stated.density if is_per_density else 1
        as_the_solver = replace(
            force, density=density, reference_pressure=stated.reference_pressure / density, pressure_only=False
        )
        parts = [walls.force(case, as_the_solver, patch, patch) for patch in stated.patches]
        mesh = shape.mesh(None)
        assert mesh is not None
        expected = {"pressure": np.take(stated.pressure, mesh.axes), "friction": np.take(stated.viscous, mesh.axes)}
        area = walls.surface(case, stated.patches).areas.sum()
        allowed = _TOLERANCE * sum(map(np.linalg.norm, expected.values()))
        for share in ("pressure", "friction") if force.shear else ("pressure",):
            # Where the stresses nearly cancel, as on a rotor, their rounding is all that is left.
            field = "p" if share == "pressure" else OPENFOAM_SHEAR
            largest = max(float(np.abs(walls.values(case, patch, field)).max()) for patch in stated.patches)
            rounding = _DIGITS * largest * density * area
            column = f"{share}_force" if force.shear else "force"
            computed = np.array([sum(part[f"{column}_{axis}"] for part in parts) for axis in "xyz"[: len(mesh.axes)]])
            if np.linalg.norm(computed - expected[share]) > allowed + rounding:
                patches = ", ".join(stated.patches)
                both = f"{_shown(computed)} on {patches}, and {stated.file} has {_shown(expected[share])}"
                key, keys = ("pressure", "it") if share == "pressure" else ("shear_factor", "it or density")
                remedy = f"Correct {keys}, or move that table away if it is of another run."
                raise SettingError(key, f"the {share} force of {case} comes out as {both}. {remedy}")


def _shown(vector: np.ndarray) -> str:
    return f"({', '.join(f'{component:.4g}' for component in vector)})"
