"""The numbers that a case states about its fluid and its surroundings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.dictionary import Dictionary
from eddyform.sources.formats.openfoam.dimensions import factor_to_si, without_unit
from eddyform.sources.formats.openfoam.expansion import Expansion
from eddyform.sources.formats.openfoam.folders import file_names
from eddyform.sources.formats.openfoam.tokens import read_bytes, stored, tokens_of

_PROPERTY_FILES = ("transportProperties", "physicalProperties")
# These lines add function objects or their defaults from OpenFOAM's installation. They replace no entry of the case.
_FROM_THE_INSTALLATION = re.compile(rb"#includeEtc\s+\S+|#includeFunc\s+[\w.-]+(?:\s*\((?:[^()]|\([^()]*\))*\))?")


def files_with_constants(case: Path, region: str) -> list[Path]:
    """Lists the files that ``stated_constants`` may read."""
    properties = [stored(case / "constant" / region / name) for name in _PROPERTY_FILES]
    settings = [stored(case / "system" / name) for name in file_names(case / "system")]
    with_forces = [file for file in settings if file.name == "controlDict" or b"rhoInf" in read_bytes(file, 2**16)]
    return [file for file in (*properties, *with_forces) if file.exists()]


def stated_constants(case: Path, region: str) -> dict[str, float]:
    """Gives those of ``Source.constants`` that the case's properties and its function objects for forces state."""
    properties, functions = [], []
    for file in files_with_constants(case, region):
        with suppress(DataError):  # a file that is no dictionary states nothing
            tokens = tokens_of(_FROM_THE_INSTALLATION.sub(b"", read_bytes(file)), file)
            dictionary = Expansion(file, case, tokens).dictionary
            if file.name.startswith(_PROPERTY_FILES):
                properties.append(dictionary)
            else:
                functions += _with_inner_dictionaries(dictionary)
    forces = [function for function in functions if "rhoInf" in function.entries or "CofR" in function.entries]
    # Where the density is a field, rhoInf only scales the coefficients.
    at_one_density = [force for force in forces if (force.word("rho") or force.word("rhoName")) in ("rhoInf", "")]
    models = {each.word(keyword) for each in properties for keyword in ("transportModel", "viscosityModel")}
    is_newtonian = models <= {"", "Newtonian", "constant"}
    constants = {
        "density": _agreed_number(properties, "rho", "kg/m^3") or _agreed_number(at_one_density, "rhoInf", "kg/m^3"),
        "kinematic_viscosity": _agreed_number(properties, "nu", "m^2/s") if is_newtonian else None,
    }
    return {name: value for name, value in constants.items() if value is not None}


def _with_inner_dictionaries(dictionary: Dictionary) -> Iterator[Dictionary]:
    yield dictionary
    for entry in dictionary.entries.values():
        if isinstance(entry, Dictionary):
            yield from _with_inner_dictionaries(entry)


def _agreed_number(dictionaries: Iterable[Dictionary], keyword: str, unit: str) -> float | None:
    """Gives the value of an entry such as ``nu 1e-5 [m^2/s]`` in ``unit``, unless the dictionaries differ in it."""
    numbers = set()
    for dictionary in dictionaries:
        words, stated = without_unit([*dictionary.words(keyword)])
        with suppress(ValueError, IndexError):
            numbers.add(float(str(words[-1])) * (factor_to_si(stated, unit) if stated else 1))
    return numbers.pop() if len(numbers) == 1 else None
