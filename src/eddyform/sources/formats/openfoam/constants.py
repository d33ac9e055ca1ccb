"""What a case states about its physics: its fluid, its models and sources, and its function objects for forces."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.dictionary import Dictionary
from eddyform.sources.formats.openfoam.dimensions import factor_to_si, without_unit
from eddyform.sources.formats.openfoam.expansion import Expansion
from eddyform.sources.formats.openfoam.folders import file_names
from eddyform.sources.formats.openfoam.tokens import on_disk, read_bytes, tokens_of

_PROPERTY_FILES = ("transportProperties", "physicalProperties", "phaseProperties")
_PHYSICS_FILE = re.compile(r"\w+Properties(\.\w+)?|g|[hp]Ref|fvOptions|fvModels|momentumTransport|dynamicMeshDict")
_WITHOUT_EFFECT = ("FoamFile", "dimensions", "printCoeffs", "log", "debug")
_NAMED_CONSTANTS = {"nu": "kinematic_viscosity", "rho": "density", "DT": "DT"}
_SWITCHES = {"true": "on", "yes": "on", "false": "off", "no": "off"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MOST_NUMBERED = 12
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
    return [file for file in dict.fromkeys((*properties, *with_forces)) if file.exists()]


class CaseSettings:
    """The dictionaries of a case that describe the fluid in one ``region``.

    Attributes:
        forces: The function objects for forces and their coefficients, by name.
    """

    def __init__(self, case: Path, region: str) -> None:
        self.case, self.region = case, region
        self.forces: dict[str, Dictionary] = {}
        self._properties: list[Dictionary] = []
        self._physics: dict[str, Dictionary] = {}
        for file in files_with_constants(case, region):
            with suppress(DataError):  # a file that is no dictionary states nothing
                tokens = tokens_of(_FROM_THE_INSTALLATION.sub(b"", read_bytes(file)), file)
                dictionary = Expansion(file, case, tokens).dictionary
                name = file.name.removesuffix(".gz")
                if name in _PROPERTY_FILES:
                    self._properties.append(dictionary)
                if _PHYSICS_FILE.fullmatch(name):
                    self._physics[name] = dictionary
                else:
                    self._find_forces(file.name, dictionary)

    def constants(self, pressure_unit: str | None) -> dict[str, float]:
        """Return the ``Source.constants`` that are stated here, for a field ``p`` in ``pressure_unit``."""
        properties, forces = self._properties, list(self.forces.values())
        # Where the density is a field, rhoInf only scales the coefficients.
        at_one_density = [force for force in forces if (force.word("rho") or force.word("rhoName")) in ("rhoInf", "")]
        density_of_forces = _agreed_number(at_one_density, "rhoInf", "kg/m^3")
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
        return stated

    def _find_forces(self, name: str, dictionary: Dictionary) -> None:
        has_settings = bool({"rhoInf", "CofR"} & dictionary.entries.keys()) or dictionary.word("type") == "forces"
        if has_settings and dictionary.word("region") in ("", "region0", self.region):
            self.forces.setdefault(name, dictionary)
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


def number_in(dictionary: Dictionary, keyword: str, unit: str) -> float | None:
    """Return the value of an entry such as ``nu 1e-5 [m^2/s]`` in ``unit``."""
    words, stated = without_unit([*dictionary.words(keyword)])
    try:
        return float(str(words[-1])) * (factor_to_si(stated, unit) if stated else 1)
    except (ValueError, IndexError):
        return None


def _agreed_number(dictionaries: Iterable[Dictionary], keyword: str, unit: str) -> float | None:
    numbers = {number_in(dictionary, keyword, unit) for dictionary in dictionaries} - {None}
    return numbers.pop() if len(numbers) == 1 else None
