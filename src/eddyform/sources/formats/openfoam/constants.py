"""What a case states about its physics: its fluid, its models and sources, and the forces that its solver sums."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.constant_names import KIND, LOG, TIME_STEP
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable, matches
from eddyform.sources.formats.openfoam.dimensions import factor_to_si, without_unit
from eddyform.sources.formats.openfoam.expansion import Expansion
from eddyform.sources.formats.openfoam.folders import file_names, time_names
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.tokens import on_disk, read_bytes, tokens_of
from eddyform.sources.source import SolverForce

_PROPERTY_FILES = ("transportProperties", "physicalProperties", "phaseProperties")
_PHYSICS_FILE = re.compile(r"\w+Properties(\.\w+)?|g|[hp]Ref|fvOptions|fvModels|momentumTransport|dynamicMeshDict")
_WITHOUT_EFFECT = ("FoamFile", "dimensions", "printCoeffs", "log", "debug")
_NAMED_CONSTANTS = {"nu": "kinematic_viscosity", "rho": "density", "DT": "DT"}
_ALGORITHMS = ("SIMPLE", "PISO", "PIMPLE")
_SWITCHES = {"true": "on", "yes": "on", "false": "off", "no": "off"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Convection and time decide how much a solution is smeared. A dictionary would cut these keywords at their brackets.
_SCHEME = re.compile(r"(div \( phi,\w+ \)|ddtSchemes) (?:\{ default |(?:bounded )?Gauss )(?:bounded )?(\w+)")
_IN_TIME = ("Euler", "backward", "CrankNicolson")
_MOST_NUMBERED = 12
_TABLE = re.compile(r"force(s?)(_[-+.\de]+)?\.dat")
_OTHER_AXES = {"coordinateSystem", "coordinateRotation", "rotation", "e1", "e3"}
# These lines add function objects or their defaults from OpenFOAM's installation. They replace no entry of the case.
_FROM_THE_INSTALLATION = re.compile(rb"#includeEtc\s+\S+|#includeFunc\s+[\w.-]+(?:\s*\((?:[^()]|\([^()]*\))*\))?")


def files_with_constants(case: Path, region: str) -> list[Path]:
    """List the files that ``CaseSettings`` reads."""
    folders = [folder for folder in (case / "constant" / region, case / "system" / region) if folder.is_dir()]
    properties = [on_disk(case / "constant/g")] if region else []
    for folder in folders:
        properties += [on_disk(folder / name) for name in file_names(folder) if _PHYSICS_FILE.fullmatch(name)]
    settings = [on_disk(case / "system" / name) for name in file_names(case / "system")]
    with_forces = [
        file for file in settings if file.name == "controlDict" or re.search(b"rhoInf|CofR", read_bytes(file, 2**16))
    ]
    numerics = [on_disk(case / "system" / region / name) for name in ("fvSolution", "fvSchemes")]
    return [file for file in dict.fromkeys((*properties, *with_forces, *numerics)) if file.exists()]


class CaseSettings:
    """The dictionaries of a case that describe the fluid in one ``region``."""

    def __init__(self, case: Path, region: str) -> None:
        self._case, self._region = case, region
        self._forces: dict[str, Dictionary] = {}  # the function objects for forces and their coefficients
        self._properties: list[Dictionary] = []
        self._physics: dict[str, Dictionary] = {}
        self._solution, self._control, self._schemes = Dictionary(), Dictionary(), ""
        for file in files_with_constants(case, region):
            with suppress(DataError):  # a file that is no dictionary states nothing
                tokens = tokens_of(_FROM_THE_INSTALLATION.sub(b"", read_bytes(file)), file)
                dictionary = Expansion(file, case, tokens).dictionary
                name = file.name.removesuffix(".gz")
                if name in _PROPERTY_FILES:
                    self._properties.append(dictionary)
                if _PHYSICS_FILE.fullmatch(name):
                    self._physics[name] = dictionary
                elif name == "fvSolution":
                    self._solution = dictionary
                elif name == "fvSchemes":
                    self._schemes = " ".join(token for token in tokens if isinstance(token, str))
                else:
                    self._find_forces(file.name, dictionary)
                if name == "controlDict":
                    self._control = dictionary

    def constants(self, pressure_unit: str | None) -> dict[str, float]:
        """Return the ``Source.constants`` that are stated here, for a field ``p`` in ``pressure_unit``."""
        properties, forces = self._properties, list(self._forces.values())
        density_of_forces = _agreed_number(filter(_has_one_density, forces), "rhoInf", "kg/m^3")
        models = {fluid.word(keyword) for fluid in properties for keyword in ("transportModel", "viscosityModel")}
        constants: dict[str, float | None] = {}
        if not any("phases" in fluid.entries for fluid in properties):
            constants["density"] = _agreed_number(properties, "rho", "kg/m^3") or density_of_forces
            if models <= {"", "Newtonian", "constant"}:
                constants["kinematic_viscosity"] = _agreed_number(properties, "nu", "m^2/s")
        constants["DT"] = _agreed_number(properties, "DT", "m^2/s")
        divisor = 1.0 if pressure_unit == "Pa" else density_of_forces
        if divisor and (reference := _agreed_number(forces, "pRef", "Pa")):
            constants["reference_pressure"] = reference / divisor
        stated = {name: value for name, value in constants.items() if value is not None}
        for file, dictionary in self._physics.items():
            for path, value in _settings_in(dictionary):
                if not (file in _PROPERTY_FILES and _NAMED_CONSTANTS.get(path) in stated):
                    stated[f"{file}: {path}"] = value
        schemes = {term.replace(" ", ""): kind for term, kind in _SCHEME.findall(self._schemes)}
        stated |= {f"the scheme of {term}{KIND}{kind}": 1.0 for term, kind in schemes.items()}
        is_adjusted = _SWITCHES.get(word := self._control.word("adjustTimeStep"), word) == "on"
        step = _number_in(self._control, "deltaT", "s")
        if step and schemes.get("ddtSchemes") in _IN_TIME and not is_adjusted:
            stated[f"{TIME_STEP} {LOG}"] = math.log(abs(step))
        return stated

    def selected(self, *keywords: str) -> list[str]:
        """Return the names that the models and sources give under ``keywords`` such as ``cellZone``."""
        return [name for dictionary in self._physics.values() for name in _words_under(dictionary, keywords)]

    def references(self) -> Iterator[tuple[str, str, list[float]]]:
        """Yield the algorithm, the keyword and the numbers of each entry such as ``pRefValue`` or ``pRefPoint``."""
        for name in _ALGORITHMS:
            if isinstance(algorithm := self._solution.entries.get(name), Dictionary):
                # Where both are given the solver takes the cell, so that comes last.
                for keyword in (f"{p}Ref{what}" for p in ("p", "p_rgh") for what in ("Value", "Point", "Cell")):
                    if numbers := [float(word) for word in algorithm.words(keyword) if _NUMBER.fullmatch(word)]:
                        yield name, keyword, numbers

    def solver_forces(self, patches: Mapping[str, Patch], time: float) -> list[SolverForce]:
        """Return the force at ``time`` of each function object that sums ``p`` and the friction in the mesh's axes."""
        forces = []
        for name, function in self._forces.items():
            if not _is_plain(function):
                continue
            with suppress(DataError, Unexpandable, ValueError):  # our forces do not depend on these tables
                tables = _tables(self._case / "postProcessing" / self._region / name)
                latest = next(((table, row) for table in tables if (row := _row_at(table, time))), None)
                if latest and (named := _named_patches(function, patches)):
                    table, row = latest
                    force = SolverForce(
                        name=name,
                        file=str(table),
                        patches=named,
                        pressure=row[:3],
                        viscous=row[3:],
                        density=(_has_one_density(function) and _number_in(function, "rhoInf", "kg/m^3")) or 1.0,
                        reference_pressure=_number_in(function, "pRef", "Pa") or 0.0,
                    )
                    forces.append(force)
        return forces

    def _find_forces(self, name: str, dictionary: Dictionary) -> None:
        has_settings = bool({"rhoInf", "CofR"} & dictionary.entries.keys()) or dictionary.word("type") == "forces"
        if has_settings and dictionary.word("region") in ("", "region0", self._region):
            self._forces.setdefault(name, dictionary)
        for keyword, entry in dictionary.entries.items():
            if isinstance(entry, Dictionary):
                self._find_forces(keyword, entry)


def _settings_in(dictionary: Dictionary) -> Iterator[tuple[str, float]]:
    """Yield each number of a dictionary under its path. Words go into the path, and their value is 1."""
    for keyword, entry in dictionary.entries.items():
        if keyword in _WITHOUT_EFFECT:
            continue
        if isinstance(entry, Dictionary):
            yield from ((f"{keyword}.{path}", value) for path, value in _settings_in(entry))
            continue
        # A dimensioned value may repeat its keyword, and state dimensions that the solver only checks.
        words = [word for word in dictionary.words(keyword) if not re.fullmatch(r"[(){};]|\[[-\d\s.]*\]", word)]
        numbers = [float(word) for word in words if _NUMBER.fullmatch(word)]
        names = [_SWITCHES.get(word, word) for word in words if word != keyword and not _NUMBER.fullmatch(word)]
        if names:
            yield f"{keyword} is {' '.join(names)}", 1.0
        if len(numbers) == 1 or len(numbers) > _MOST_NUMBERED:
            yield keyword, sum(numbers)
        else:
            yield from ((f"{keyword} [{place}]", number) for place, number in enumerate(numbers))


def _words_under(dictionary: Dictionary, keywords: tuple[str, ...]) -> Iterator[str]:
    if dictionary.word("active") in ("no", "off", "false"):
        return
    for keyword, entry in dictionary.entries.items():
        if isinstance(entry, Dictionary):
            yield from _words_under(entry, keywords)
        elif keyword in keywords:
            yield from (word for word in dictionary.words(keyword) if word not in ("(", ")"))


def _number_in(dictionary: Dictionary, keyword: str, unit: str) -> float | None:
    """Return the value of an entry such as ``nu 1e-5 [m^2/s]`` in ``unit``."""
    words, stated = without_unit([*dictionary.words(keyword)])
    try:
        return float(str(words[-1])) * (factor_to_si(stated, unit) if stated else 1)
    except (ValueError, IndexError):
        return None


def _agreed_number(dictionaries: Iterable[Dictionary], keyword: str, unit: str) -> float | None:
    numbers = {_number_in(dictionary, keyword, unit) for dictionary in dictionaries} - {None}
    return numbers.pop() if len(numbers) == 1 else None


def _has_one_density(function: Dictionary) -> bool:
    """Tell whether the forces use rhoInf. Where the density is a field, rhoInf only scales the coefficients."""
    return (function.word("rho") or function.word("rhoName")) in ("rhoInf", "")


def _is_plain(function: Dictionary) -> bool:
    has_other_fields = any((function.word(name) or function.word(f"{name}Name") or name) != name for name in ("p", "U"))
    is_direct = function.word("directForceDensity") in ("yes", "true", "on")
    has_other_axes = bool(_OTHER_AXES & function.entries.keys())
    return function.word("type") in ("forces", "") and not (has_other_fields or is_direct or has_other_axes)


def _named_patches(function: Dictionary, patches: Mapping[str, Patch]) -> tuple[str, ...]:
    wanted = [word for word in function.words("patches") if word not in ("(", ")")]
    return tuple(
        name
        for name, patch in patches.items()
        if any(matches(word, known_as) for word in wanted for known_as in (name, *patch.groups))
    )


def _tables(folder: Path) -> Iterator[Path]:
    """Yield the tables, the latest start first. A solver that starts again from one time numbers its new table."""
    for start in reversed(time_names(folder) if folder.is_dir() else []):
        tables = [file for file in (folder / start).iterdir() if _TABLE.fullmatch(file.name)]
        yield from sorted(tables, key=lambda file: len(file.name), reverse=True)


def _row_at(table: Path, time: float) -> tuple[float, ...] | None:
    """Return the three components of the pressure force, and then the three of the friction."""
    # openfoam.com's force.dat has the total first. openfoam.org's forces.dat has none.
    first = 1 if table.name.startswith("forces") else 4
    for line in reversed(read_bytes(table).splitlines()):
        words = line.replace(b"(", b" ").replace(b")", b" ").split()
        if len(words) >= first + 6 and not line.startswith(b"#") and math.isclose(float(words[0]), time, rel_tol=1e-9):
            return tuple(map(float, words[first : first + 6]))
    return None
