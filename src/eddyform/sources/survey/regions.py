"""A survey of the main region and all further ones, in one pass over the cases."""

from dataclasses import dataclass, field

from eddyform.core.errors import DataError
from eddyform.sources.source import MissingRegion, Source
from eddyform.sources.survey.case_summary import CaseSummary, summarize
from eddyform.sources.survey.cases import with_progress


@dataclass(kw_only=True)
class SurveyedRegion:
    """One further region.

    Attributes:
        source: None if it cannot be opened.
        summaries: Of the cases that have it.
        lacking: The cases that do not.
    """

    source: Source | None
    summaries: list[CaseSummary] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def survey_with_regions(source: Source) -> tuple[list[CaseSummary], dict[str, SurveyedRegion]]:
    """The summaries of the main region, and the further regions by name."""
    summaries = []
    regions = {name: _opened(source, name) for name in source.regions}
    # Case by case, because a reader keeps the regions of one case only.
    for case in with_progress(source, source.cases):
        summaries.append(summarize(source, case))
        if summaries[-1].points:  # or else each region would repeat why the case cannot be read
            for region in regions.values():
                _add_case(region, case)
    return summaries, regions


def _opened(source: Source, name: str) -> SurveyedRegion:
    try:
        return SurveyedRegion(source=source.regions[name])
    except DataError as error:
        return SurveyedRegion(source=None, problems=[str(error)])


def _add_case(region: SurveyedRegion, case: str) -> None:
    if region.source is None:
        return
    try:
        region.source.positions(case)
    except MissingRegion:
        region.lacking.append(case)
    except DataError as error:
        region.problems.append(f"cannot read the positions of {case}: {error}")
    else:
        region.summaries.append(summary := summarize(region.source, case))
        region.problems += summary.problems
