"""The end of a run: its summary, its report, and what the user is told."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from eddyform.callbacks.rollout import Rollout
from eddyform.core.errors import DataError, listed
from eddyform.engine.context import Context
from eddyform.engine.timing import Timings
from eddyform.engine.trainer import Outcome
from eddyform.report.headlines import baseline_name, headlines, label_of
from eddyform.report.page import write_report
from eddyform.report.verdict import BASELINES, Contest, contests, verdicts
from eddyform.run.folder import RunFolder
from eddyform.runfile.checking import CheckedRun
from eddyform.store.folder_sink import as_curves

logger = logging.getLogger(__name__)

_SHOWN_SECTIONS = 8


def close_run(run: CheckedRun, folder: RunFolder, ctx: Context, timings: Timings, outcome: Outcome | None) -> None:
    """On the first rank. ``outcome`` is None after an error."""
    log, store, seconds = ctx.log, ctx.store, timings.seconds()
    succeeded = outcome in (Outcome.FINISHED, Outcome.STOPPED)
    for name, total in seconds.items():
        log.add_summary(f"profiler/{name}", total)
    if succeeded:
        curves = as_curves(store.records())
        for recipe in (*run.file.stage_summarizers, *run.file.summary_summarizers):
            try:
                recipe.build()(curves, log)
            except Exception as error:
                logger.warning(f"{recipe.kind} failed: {type(error).__name__}: {error}")
    log.close(failed=outcome is None)
    # The status says that the folder is complete, so it follows the summary.
    folder.record("failed" if outcome is None else outcome.value, ctx.clock)
    if outcome is Outcome.INTERRUPTED:
        names = ", ".join(sorted(number.name for number in ctx.interrupt.received)) or "a signal to another rank"
        logger.info(
            f"interrupted by {names} at update {ctx.clock.update}"
            + (", and saved as 'latest'" if ctx.end.update > 0 else "")
        )
    if succeeded:
        _print_results(ctx, seconds)
    try:
        write_report([store.root], store.root / "report.html")
        logger.info(f"report: {store.root / 'report.html'}")
    except Exception as error:
        logger.warning(f"cannot write the report: {type(error).__name__}: {error}")
    if run.file.on_finish and (run.flags.is_smoke_test or outcome is not Outcome.FINISHED):
        logger.info("the on_finish commands wait for a finished run at full size")
        return
    for command in run.file.on_finish:
        try:
            command(store.stage_id)
        except Exception as error:
            logger.warning(f"an on_finish command failed: {error}")


def record_evaluation(run: CheckedRun, ctx: Context, origin: Mapping[str, Any]) -> None:
    """What the scores of ``eddyform evaluate`` are of. ``origin`` also has the run's record of its ``data``."""
    datasets: dict[str, dict[str, object]] = {}
    origin = dict(origin)
    recorded = origin.pop("data")
    for key, recipe in run.file.datasets.items():
        assert recipe is not None
        named = {name: str(value) for name in ("path", "version", "name", "split") if (value := recipe.setting(name))}
        _check_cases(key, ctx.datasets[key].record.get("cases", ()), recorded)
        unit = "trajectories" if ctx.datasets[key].spec.trajectories else "samples"
        datasets[key] = {**named, unit: len(ctx.datasets[key])}
    rollouts = [each for each in run.callback_list.callbacks if isinstance(each, Rollout)]
    horizons = {each.name: each.steps(ctx.datasets[each.dataset_key].spec) for each in rollouts}
    ctx.store.write_yaml("evaluation.yaml", {**origin, "datasets": datasets, "horizons": horizons}, sort_keys=False)
    weights = " ".join(filter(None, (origin["checkpoint"], origin["average"])))
    logger.info(f"evaluating '{weights}' of {origin['run']}, from update {origin['update']}")


def _check_cases(key: str, cases: Sequence[str], recorded: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse a dataset into which training cases have moved since the run. The training set is recorded first."""
    in_the_run = recorded.get(key, {}).get("cases")
    if not in_the_run or list(in_the_run) == list(cases):
        return
    trained_on = set(next(iter(recorded.values())).get("cases", ())) - set(in_the_run)
    if seen := [case for case in cases if case in trained_on]:
        remedy = "Restore the folder as it was in the run, or give new cases as --data PATH."
        raise DataError(f"'{key}' now has {listed(seen)}, which the model was trained on. {remedy}")
    logger.warning(f"'{key}' has other cases than it had in the run, though none that the model was trained on")


def _contest_table(rows: Sequence[Contest]) -> list[str]:
    title, names = "errors, in % of what varies", [f"  {row.dataset}: {row.title}" for row in rows]
    if not any(row.measure == "relative" for row in rows):
        title = "errors"
    table = [[title, "model", *(who.replace("_", " ") for who in BASELINES)]]
    table += [
        [name, *map(row.shown, (row.model, *row.baselines.values()))] for name, row in zip(names, rows, strict=True)
    ]
    width = max(len(line[0]) for line in table)
    return [f"{name:<{width}}{''.join(f'{cell:>14}' for cell in cells)}".rstrip() for name, *cells in table]


def _print_results(ctx: Context, seconds: dict[str, float]) -> None:
    lines = [f"  {total:8.2f} s  {name}" for name, total in seconds.items()]
    logger.info("\n".join(["time spent", *lines[:_SHOWN_SECTIONS]]))
    logger.debug("\n".join(["and the rest", *lines[_SHOWN_SECTIONS:]]))
    if rows := headlines(ctx.log.summary()):
        title = f"results at update {ctx.clock.update}" if ctx.end.update > 0 else "results"
        width = max(len(title), *(len(row.key) + 2 for row in rows))
        lines = [f"{title:<{width}}  {'model':>10}  {baseline_name(ctx.log.summary()):>11}"]
        for row in rows:
            baseline = "" if row.baseline is None else f"{row.baseline:.4g}"
            label = label_of(row.key)
            if row.key.startswith("loss/online/"):
                label += ", over its last whole interval"
            lines.append(f"{'  ' + row.key:<{width}}  {row.value:>10.4g}  {baseline:>11}  {label}")
        logger.info("\n".join(lines))
    if contested := contests(ctx.log.summary()):
        logger.info("\n".join([*_contest_table(contested), *verdicts(contested)]))
    for file in [file for file in ctx.log.files.values() if file.suffix == ".gif"][:2]:
        logger.info(f"animation: {file}")
