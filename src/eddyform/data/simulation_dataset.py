"""``simulation_dataset``: anyone's simulations, with every unit and size taken from the training cases."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import (
    Bounds,
    Depth,
    GridSize,
    Infinity,
    NonNegativeInt,
    PositiveInt,
    ascending,
    at_most_one,
)
from eddyform.core.seeding import Draw
from eddyform.data.access import DataAccess
from eddyform.data.batch import Batch
from eddyform.data.dataset import NO_DEMAND, Dataset, Demand
from eddyform.data.fitting import choose_radius, conform, fit_spec, grid_for, warn_of_another_step
from eddyform.data.formats.cases import fingerprint_of
from eddyform.data.formats.detect import how_read, open_source
from eddyform.data.formats.lagrangebench import holds_particles
from eddyform.data.formats.layout import Layout
from eddyform.data.lagrangian_dataset import LagrangianDataset
from eddyform.data.sampling import PointSampling, trajectories_have_no_queries
from eddyform.data.source import Source
from eddyform.data.spec import DataSpec
from eddyform.data.splits import SplitSizes, split_cases
from eddyform.data.staging import staged
from eddyform.data.survey import CaseSummary, sound_cases
from eddyform.data.windows import Windows

logger = logging.getLogger(__name__)

_SMOKE_TEST_CASES, _SMOKE_TEST_STEPS = 24, 4
_PARTICLES = "holds particles, which take only split, num_input_timesteps and seed here."


class SimulationDataset(Dataset):
    """The simulations at ``path``, in any of the formats of docs/formats.md, which ``layout`` can describe further.

    ``fields`` are predicted, and ``input_fields`` only given. By default the latter are those that do not change in
    time, and the former all others. ``num_input_timesteps: .inf`` gives whole trajectories, for rollouts.

    ``split_sizes`` is [train, valid, test] as counts or fractions of the cases, in their order or, with
    ``split_seed``, shuffled. Without it the split is the files' own, or else 80/10/10 %. ``cases`` names this
    dataset's instead. Statistics, the scale of the positions and the default radius come from the run's training
    cases, also for a dataset at another path.

    In LagrangeBench's layout, the input is ``num_input_timesteps`` velocities and the target is the acceleration.
    """

    rules = (
        at_most_one("couple_query_with_input", "num_query_points"),
        at_most_one("cases", "split_sizes"),
        at_most_one("cases", "split_seed"),
        ascending("num_input_points"),
        trajectories_have_no_queries,
    )

    def __init__(
        self,
        *,
        access: DataAccess,
        reference: DataSpec | None,
        supernodes: int | None,
        demand: Demand = NO_DEMAND,
        path: Path,
        layout: Layout | None = None,
        fields: Sequence[str] | None = None,
        input_fields: Sequence[str] | None = None,
        split: Literal["train", "valid", "test", "all"] = "train",
        split_sizes: SplitSizes | None = None,
        split_seed: NonNegativeInt | None = None,
        cases: Sequence[str] | None = None,
        num_input_timesteps: Depth | Infinity | None = None,
        max_num_sequences: PositiveInt | None = None,
        max_num_timesteps: Annotated[int, Bounds(at_least=2)] | None = None,
        num_input_points: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
        num_query_points: PositiveInt | None = None,
        couple_query_with_input: bool = False,
        grid_resolution: GridSize | tuple[GridSize, ...] | None = None,
        seed: NonNegativeInt | None = None,
    ) -> None:
        self._windows: Dataset
        if holds_particles(path):
            unused = (
                layout,
                fields,
                input_fields,
                split_sizes,
                split_seed,
                cases,
                max_num_sequences,
                max_num_timesteps,
            )
            if any(value is not None for value in (*unused, num_input_points, num_query_points, grid_resolution)):
                raise SettingError("path", f"{_PARTICLES} For more choices, use kind: lagrangian_dataset.")
            self._windows = _particles(
                access, reference, staged(path, access, _particle_files), split, num_input_timesteps, seed
            )
            self.spec = self._windows.spec
            return
        source = open_source(staged(path, access, partial(_case_files, layout)), layout)
        if cases is None:
            splits = split_cases(source, split_sizes, split_seed, notify=reference is None) | {"all": source.cases}
        elif unknown := sorted(set(cases) - set(source.cases)):
            raise SettingError(
                "cases", f"{source.origin} has no case '{unknown[0]}'. {suggest(unknown[0], source.cases)}"
            )
        else:
            splits = {split: cases}
        if not splits.get(split):
            remedy = "One case cannot be split" if len(source.cases) == 1 else "Choose another, or set split_sizes"
            raise SettingError("split", f"{source.origin} has no case for '{split}'. {remedy}.")
        limit = _SMOKE_TEST_CASES if access.smoke_test else None
        own = _sound(access, source, splits[split][:max_num_sequences][:limit])
        access.watch.add(source.origin, [case.name for case in own], source.fingerprint)
        most_inputs = max(num_input_points) if isinstance(num_input_points, tuple) else num_input_points
        if reference is None:
            training = _sound(access, source, splits["train"][:limit]) if splits.get("train") else own
            spec = fit_spec(source, training, fields, input_fields)
        else:
            spec, source = reference, conform(source, reference, fields, input_fields)
            _check_against(spec, source, own[0])

        whole, steady = num_input_timesteps == math.inf, own[0].frames == 1
        for key, value in (("num_input_timesteps", num_input_timesteps), ("max_num_timesteps", max_num_timesteps)):
            if steady and value is not None:
                raise SettingError(key, f"the cases in {source.origin} have one frame each. Remove this.")
        steps = {case.name: max(min(case.frames, max_num_timesteps or case.frames) - 1, 1) for case in own}
        if whole:
            if (shortest := min(steps.values())) < max(steps.values()):
                logger.warning(f"the cases in {source.origin} differ in length. Rollouts end after {shortest} steps")
            steps = dict.fromkeys(steps, min(shortest, _SMOKE_TEST_STEPS) if access.smoke_test else shortest)
        sampling = PointSampling(
            inputs=num_input_points,
            queries=num_query_points,
            independent_queries=True,
            coupled=couple_query_with_input or whole,
            seed=(seed or 0) if whole else seed,
        )
        spec = replace(
            spec,
            history=0 if steady else 1 if whole else int(num_input_timesteps or spec.history),
            num_timesteps=max(steps.values()),
            lookahead=demand.lookahead,
            trajectories=whole,
            queries_are_inputs=sampling.queries_are_inputs,
            grid=grid_for(spec, own, grid_resolution, in_order=num_input_points is None),
            num_inputs=most_inputs,
        )
        if reference is None:
            spec = replace(spec, radius=choose_radius(source, training, spec, supernodes))
        self.record = {"cases": list(steps), "layout": how_read(path, layout)}
        self.spec, self._windows = spec, Windows(source, steps, spec, sampling, demand)

    def __len__(self) -> int:
        return len(self._windows)

    def sample(self, index: int, draw: Draw) -> Batch:
        return self._windows.sample(index, draw)


def _particles(
    access: DataAccess, reference: DataSpec | None, path: Path, split: str, history: float | None, seed: int | None
) -> Dataset:
    if split not in ("train", "valid", "test"):
        raise SettingError("split", f"{path} has the splits train, valid and test. Choose one.")
    velocities = (reference.history if reference else 1) if history in (None, math.inf) else history
    return LagrangianDataset(
        access=access,
        reference=reference,
        path=path,
        split=split,  # type: ignore[arg-type]
        test_mode="full_traj" if history == math.inf else "windows",
        n_input_timesteps=int(velocities or 1) + 1,
        target="acceleration",
        seed=seed,
    )


def _case_files(layout: Layout | None, path: Path) -> str:
    source = open_source(path, layout)
    return repr([(case, source.fingerprint(case)) for case in source.cases])


def _particle_files(path: Path) -> str:
    return fingerprint_of([path / "metadata.json", *path.glob("*.h5")], None)


def _sound(access: DataAccess, source: Source, cases: Sequence[str]) -> list[CaseSummary]:
    return access.world.on_main(lambda: sound_cases(source, cases, access.cache))


def _check_against(spec: DataSpec, source: Source, case: CaseSummary) -> None:
    if len(case.lower) != spec.ndim:
        raise SettingError("path", f"{source.origin} is in {len(case.lower)}D, and the training data in {spec.ndim}D.")
    if (case.frames == 1) != (spec.history == 0):
        raise SettingError("path", f"of {source.origin} and the training data, one is steady and the other is not.")
    if missing := [name for name in spec.parameters if name not in case.parameters]:
        raise SettingError("path", f"{source.origin} lacks the parameter '{missing[0]}'. Add a parameters.json.")
    warn_of_another_step(spec, source.origin, case.time_step)
