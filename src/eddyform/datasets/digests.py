"""Digests by which a case is known again, under any name and in any folder or format."""

from collections.abc import Iterable, Sequence

from eddyform.batch.spec import CaseDigests, DataSpec
from eddyform.cases.conforming import with_names_of
from eddyform.datasets.checks.repeats import settings_of
from eddyform.files.cache_file import digest
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import CaseSummary

_LENGTH = 16


def case_digests(source: Source, cases: Sequence[CaseSummary], spec: DataSpec) -> CaseDigests:
    """Return the digests of each channel that the solver has computed.

    Other cases may share a given or a uniform channel with these, so those are left out.
    """
    digests = {}
    channels = zip(_channel_keys(source), with_names_of(source, spec).channels, strict=True)
    for column, (key, name) in enumerate(channels):
        varies = any(case.minimum[column] < case.maximum[column] for case in cases)
        if varies and name not in spec.given_channels:
            digests[key] = tuple(_digest_of_channel(case, column) for case in cases)
    return digests


def cases_among(source: Source, cases: Sequence[CaseSummary], known: Iterable[CaseDigests]) -> set[str]:
    """Return the names of the ``cases`` that are ``known``.

    Fields may have been added or dropped since, so a case is compared in the channels that both sides have.
    """
    columns = {key: column for column, key in enumerate(_channel_keys(source))}
    readable = [case for case in cases if not case.problems]
    names = set()
    for digests in known:
        shared = [key for key in digests if key in columns]
        rows = set(zip(*(digests[key] for key in shared), strict=True))
        for case in readable:
            if tuple(_digest_of_channel(case, columns[key]) for key in shared) in rows:
                names.add(case.name)
    return names


def joined(*groups: Iterable[CaseDigests]) -> tuple[CaseDigests, ...]:
    """Return the digests of all ``groups``, without repeats."""
    distinct: list[CaseDigests] = []
    for group in groups:
        for digests in group:
            if digests not in distinct:
                distinct.append(digests)
    return tuple(distinct)


def dataset_digest(source: Source, cases: Sequence[CaseSummary], spec: DataSpec) -> str:
    """Return one digest of the points, fields and parameters that a model with this ``spec`` has of the ``cases``."""
    used = {*spec.fields, *spec.given_channels}
    columns = [column for column, name in enumerate(with_names_of(source, spec).channels) if name in used]
    described = [
        (sorted(_digest_of_channel(case, column) for column in columns), settings_of(case, spec.parameters))
        for case in cases
    ]
    return digest(repr(described))


def _channel_keys(source: Source) -> list[str]:
    """Formats spell the components of a field differently, so those are numbered."""
    keys = []
    for field in source.fields:
        if len(field.channels) == 1:
            keys.append(field.name)
        else:
            keys += [f"{field.name} {number}" for number in range(len(field.channels))]
    return keys


def _digest_of_channel(case: CaseSummary, column: int) -> str:
    return digest(case.content.positions + case.content.all_frames[column])[:_LENGTH]
