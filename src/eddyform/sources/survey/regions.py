"""A survey of the main region and all further ones, in one pass over the cases."""

from dataclasses import dataclass, field

from eddyform.core.errors import DataError
from eddyform.core.progress import announced
from eddyform.sources.source import MissingRegion, Source
from eddyform.sources.survey.case_summary import CaseSummary, summarize


@dataclass(kw_only=True)
class SurveyedRegion:
    """One further region, whose ``source`` is None if it cannot be opened. The cases ``lacking`` it have no summary."""

    source: Source | None
    summaries: list[CaseSummary] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def survey_with_regions(source: Source) -> tuple[list[CaseSummary], dict[str, SurveyedRegion]]:
    """Return the summaries of the main region, and the further regions by name."""
    summaries, regions = [], {}
    for name in source.regions:
        try:
            regions[name] = SurveyedRegion(source=source.regions[name])
        except DataError as error:
            regions[name] = SurveyedRegion(source=None, problems=[str(error)])
    # Case by case, because a reader keeps the regions of one case only.
    for case in announced(source.cases, f"surveying {source.origin}", "cases"):
        summaries.append(summarize(source, case))
        if summaries[-1].points:  # or else each region would repeat why the case cannot be read
            for region in regions.values():
                _add_case(region, case)
    return summaries, regions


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
        region.summaries.append(summarize(region.source, case))
        region.problems += region.summaries[-1].problems
