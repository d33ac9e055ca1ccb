"""The facts about a source as tables for the terminal."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from eddyform.core.errors import listed
from eddyform.study.facts import Facts

_MOST_DETAILED_REGIONS = 3
_HEAD = ("minimum", "maximum", "mean", "std", "")


def fact_sheet(facts: Facts) -> list[str]:
    """Return the lines, with an empty one between tables."""
    tables = _particle_tables(facts) if facts["particles"] else _source_tables(facts)
    return [line for table in tables if table for line in ("", *table)][1:]


def _source_tables(facts: Facts) -> list[list[str]]:
    units = facts["units"]["parameters"]
    notes = {
        name: [units.get(name), "changes in time" if name in facts["changing_parameters"] else None]
        for name in facts["parameters"]
    }
    further = {name: region for name, region in facts["region_details"].items() if not region["is_main"]}
    tables = [
        aligned(_sizes(facts)),
        _fields(facts) or ["no fields: only a geometry"],
        _statistics("parameter", facts["parameters"], notes),
        _statistics("result", facts["results"], {}),
        aligned([_region_row(name, region, facts["cases"]) for name, region in further.items()]),
    ]
    if len(further) <= _MOST_DETAILED_REGIONS:
        for name, region in further.items():
            tables.append(region["fields"] and [f"region {name}: {_span(region['points'])} points", *_fields(region)])
    return tables


def _particle_tables(facts: Facts) -> list[list[str]]:
    particles = facts["particles"]
    rows = [
        ("format", facts["format"]),
        ("trajectories", _split_sizes(facts) or "none"),
        ("frames", _span(facts["frames"])),
        ("particles", f"{_span(facts['points'])} in {facts['dimensions']}D"),
        ("types", ", ".join(map(str, particles["types"]))),
        ("bounds", _box(facts["bounds"])),
        ("periodic", ", ".join(compress("xyz", particles["periodic"])) or "no"),
    ]
    stated = [(key, ", ".join(map(_number, np.ravel(value)))) for key, value in particles["metadata"].items()]
    return [aligned(rows), aligned(stated)]


def _sizes(facts: Facts) -> list[tuple[str, str]]:
    length, time = (f" {unit}" if unit else "" for unit in (facts["units"]["length"], facts["units"]["time"]))
    rows = [("format", facts["format"]), ("cases", f"{facts['cases']}: {listed(facts['case_names'], 4)}")]
    if facts["splits"]:
        rows.append(("splits", _split_sizes(facts)))
    rows += [("main region", name) for name, region in facts["region_details"].items() if region["is_main"]]
    rows.append(("frames", "1 (steady)" if facts["frames"] == [1, 1] else _span(facts["frames"])))
    if facts["time_step"]:
        rows += [("time step", _span(facts["time_step"]) + time), ("times", _span(facts["times"]) + time)]
    if any(facts["points"]):
        rows.append(("points", f"{_span(facts['points'])} in {facts['dimensions']}D"))
        gridded = sum(facts["grids"].values())
        if gridded:
            share = f" (in {gridded} of the cases)" if gridded < facts["cases"] else ""
            rows.append(("grid", listed(facts["grids"], 4) + share))
        rows += [("bounds", _box(facts["bounds"]) + length), ("spacing", f"{facts['spacing']:.3g}{length}")]
    return rows


def _split_sizes(facts: Facts) -> str:
    return ", ".join(f"{len(cases)} {split}" for split, cases in facts["splits"].items())


def _region_row(name: str, region: Facts, cases: int) -> tuple[str, str, str]:
    if region["role"] is None:
        return f"region {name}", "cannot be read", ""
    kind = f" ({region['kind']})" if region["kind"] not in (None, region["role"]) else ""
    share = f", in {region['cases']} of the cases" if region["cases"] < cases else ""
    fields = listed(region["field_details"]) or "no fields"
    return f"region {name}", f"{region['role']}{kind}, with {fields}", f"{_span(region['points'])} points{share}"


def _fields(region: Facts) -> list[str]:
    notes: dict[str, list[str | None]] = {}
    for field in region["field_details"].values():
        kind = field["type"]
        if not field["is_type_stated"]:
            kind = {"scalar": None, "category": "category (recognised)"}.get(kind, kind)
        remarks = [field["unit"], kind, "static" if field["is_static"] else None]
        remarks.append("averaged between cells and points" if field["is_carried"] else None)
        notes |= dict.fromkeys(field["channels"], remarks)
    return _statistics("field", region["fields"], notes)


def _statistics(noun: str, figures: Facts, notes: Mapping[str, Sequence[str | None]]) -> list[str]:
    rows = [(name, *_figures(row), ", ".join(filter(None, notes.get(name, ())))) for name, row in figures.items()]
    return aligned([(noun, *_HEAD), *rows]) if rows else []


def _figures(figures: Mapping[str, float]) -> tuple[str, str, str, str]:
    low, high, mean, std = (figures[key] for key in ("min", "max", "mean", "std"))
    if np.isnan(mean):
        return "-", "-", "-", "-"
    digits = 4 + (_shared_digits(low, high, mean) if high > low else 2)
    return f"{low:.{digits}g}", f"{high:.{digits}g}", f"{mean:.{digits}g}", f"{std:.4g}" if high > low else "constant"


def _shared_digits(low: float, high: float, middle: float) -> int:
    """Return how many more digits it takes to show a small range around a large value."""
    return int(np.log10(max(abs(middle) / (high - low), 1))) if high > low else 0


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _span(ends: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(_number, ends))) if any(ends) else "unknown"


def _box(bounds: Sequence[Sequence[float]]) -> str:
    sides = [(low, high, 5 + _shared_digits(low, high, (low + high) / 2)) for low, high in bounds]
    return " x ".join(f"[{low:.{digits}g}, {high:.{digits}g}]" for low, high, digits in sides)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
