"""``simulation_dataset``: anyone's simulations, with every unit and size taken from the training cases."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from eddyform.batch.batch import GRID, INPUTS, QUERIES, SUPERNODES, Batch
from eddyform.batch.needs import NO_DEMAND, Demand
from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import conform, in_units_of, with_names_of
from eddyform.core.errors import Problem, SettingError, suggest
from eddyform.core.schema import (
    Bounds,
    GridSize,
    NonNegativeInt,
    PositiveInt,
    ascending,
    at_most_one,
)
from eddyform.core.seeding import Draw
from eddyform.datasets.access import DataAccess
from eddyform.datasets.dataset import WHOLE_TRAJECTORY, Dataset, InputFrames
from eddyform.datasets.digests import case_digests, dataset_digest, joined
from eddyform.datasets.fitting.boundaries import GivenValues
from eddyform.datasets.fitting.constants import other_constants
from eddyform.datasets.fitting.declaring import Declared, check_scales, with_sensitivities
from eddyform.datasets.fitting.inheriting import in_place_of, with_units_of
from eddyform.datasets.fitting.shape_parameters import with_shape_law
from eddyform.datasets.fitting.spec import choose_radius, fit_region, fit_spec, grid_for, grids_of_samples
from eddyform.datasets.particle_dataset import ParticleDataset
from eddyform.datasets.sampling import (
    PointSampling,
    checked_start,
    only_trajectories_start_late,
    trajectories_have_no_queries,
)
from eddyform.datasets.splits import Splits, SplitSizes
from eddyform.datasets.staging import staged
from eddyform.datasets.training_cases import (
    all_usable_cases,
    check_training_cases,
    names_parameters,
    splits_of_run,
    unseen_cases,
)
from eddyform.datasets.windows import Windows
from eddyform.fields.formula import Formula
from eddyform.geometry.mesh import Mesh
from eddyform.quantities.declared import QuantityNode
from eddyform.sources.asked_fields import open_with_fields
from eddyform.sources.cases import fingerprint_of
from eddyform.sources.layout import Layout
from eddyform.sources.opening import holds_particles, how_read, open_source
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, sound_cases, survey, survey_together

logger = logging.getLogger(__name__)

_SMOKE_TEST_CASES, _SMOKE_TEST_STEPS = 24, 4
_PARTICLES = "holds particles, which take only split, input_frames and seed here."


@dataclass(frozen=True, kw_only=True)
class RegionChoice:
    """What a model gets of a further region. Training draws ``num_points`` of its points, by default all."""

    fields: Sequence[str] | None = None
    input_fields: Sequence[str] | None = None
    num_points: PositiveInt | None = None


def _walls_need_geometry(arguments: Mapping[str, Any]) -> Problem | None:
    for key in ("walls", "boundaries"):
        if arguments[key] is not None and not arguments["geometry"]:
            return Problem((key,), "has no effect without geometry: true. Set that too, or remove this.")
    return None


class SimulationDataset(Dataset):
    """The simulations at ``path``, in any of the formats of docs/formats.md, which ``layout`` can describe further.

    ``fields`` are predicted, and ``input_fields`` only given. By default the latter are those that do not change in
    time, and the former all others. ``input_frames: whole_trajectory`` is for rollouts, which begin at
    ``start_frame``. ``regions`` adds further regions, each with its ``fields``, ``input_fields`` and ``num_points``.

    ``split_sizes`` is [train, valid, test] as counts or fractions of the cases, in their order or, with
    ``split_seed``, shuffled. Without it the split is the files' own, or else 80/10/10 %. ``cases`` names this
    dataset's instead. ``hold_out: interior`` stands for ``split_seed: 0``. Cases that have trained the model, and
    their copies, are never held out. Statistics, the scale of the positions and the default radius come from the run's
    training cases, also for a dataset at another path.

    ``geometry`` shows each point the nearest wall: of steady data among ``walls``, and of data in time among
    ``boundaries``, which also has the values that are given on each. ``scales`` divides a field by a formula of the
    parameters. ``quantities`` declares single numbers, such as a force. Other datasets take all these from the
    training set. docs/quantities.md and docs/rollouts.md explain them.

    In LagrangeBench's layout, the input is ``input_frames`` velocities and the target is the acceleration.
    """

    rules = (
        at_most_one("queries_are_inputs", "num_query_points"),
        at_most_one("cases", "split_sizes"),
        at_most_one("cases", "split_seed"),
        ascending("num_input_points"),
        trajectories_have_no_queries,
        only_trajectories_start_late,
        _walls_need_geometry,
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
        regions: Mapping[str, RegionChoice] | None = None,
        geometry: bool = False,
        walls: Sequence[str] | None = None,
        boundaries: Mapping[str, GivenValues | None] | None = None,
        scales: Mapping[str, Formula] | None = None,
        quantities: Mapping[str, QuantityNode | None] | None = None,
        split: Literal["train", "valid", "test", "all"] = "train",
        split_sizes: SplitSizes | None = None,
        split_seed: NonNegativeInt | None = None,
        hold_out: Literal["any", "interior"] = "any",
        cases: Sequence[str] | None = None,
        input_frames: InputFrames | None = None,
        start_frame: NonNegativeInt = 0,
        max_cases: PositiveInt | None = None,
        max_frames: Annotated[int, Bounds(at_least=2)] | None = None,
        num_input_points: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
        num_query_points: PositiveInt | None = None,
        queries_are_inputs: bool = False,
        grid_resolution: GridSize | tuple[GridSize, ...] | None = None,
        seed: NonNegativeInt | None = None,
    ) -> None:
        self._windows: Dataset
        if holds_particles(path):
            not_for_particles = {
                "layout": layout,
                "fields": fields,
                "input_fields": input_fields,
                "regions": regions,
                "geometry": geometry or None,
                "scales": scales,
                "quantities": quantities,
                "split_sizes": split_sizes,
                "split_seed": split_seed,
                "hold_out": None if hold_out == "any" else hold_out,
                "cases": cases,
                "max_cases": max_cases,
                "max_frames": max_frames,
                "start_frame": start_frame or None,
                "num_input_points": num_input_points,
                "num_query_points": num_query_points,
                "queries_are_inputs": queries_are_inputs or None,
                "grid_resolution": grid_resolution,
            }
            for key, value in not_for_particles.items():
                if value is not None:
                    raise SettingError(key, f"{path} {_PARTICLES} Remove this, or use kind: particle_dataset.")
            self._windows = _particles(
                access, reference, staged(path, access, _particle_files), split, input_frames, seed
            )
            self.spec = self._windows.spec
            return
        named = [*(fields or ()), *(input_fields or ())]
        if earlier := reference or access.resumed:
            named += [*earlier.fields, *earlier.given_channels]
        source = files = open_with_fields(staged(path, access, partial(_case_files, layout)), layout, named)
        if split_seed is None and hold_out == "interior":
            split_seed = 0
        splits = _splits(access, source, reference, split, split_sizes, split_seed, cases)
        limit = _SMOKE_TEST_CASES if access.smoke_test else None
        chosen = splits[split][:max_cases][:limit]
        if earlier is not None:
            source = in_units_of(conform(source, earlier, fields, input_fields), earlier)
        if reference is not None and access.purpose == "held_out":
            chosen = unseen_cases(access, files, chosen, reference)
        own = _sound(access, source, chosen)
        access.watch.add(source.origin, chosen, source.fingerprint)
        most_inputs = max(num_input_points) if isinstance(num_input_points, tuple) else num_input_points
        doubtful: dict[str, str] = {}
        training = own
        if reference is None and splits.get("train"):
            training = _sound(access, source, splits["train"][:limit])
        if reference is not None:
            spec = reference
            _check_against(spec, source, own)
        elif access.resumed is not None:
            spec = _resumed_spec(access, access.resumed, source, training, regions or {}, quantities or {})
        else:
            spec = fit_spec(source, training, fields, input_fields)
            spec = in_place_of(spec, access.inherited) if access.inherited else spec
            names = [case.name for case in training]
            spec = replace(spec, regions=_fit_regions(access, source, names, spec, regions or {}))
            declared = Declared(
                geometry=geometry, walls=walls, boundaries=boundaries, scales=scales, quantities=quantities or {}
            )
            spec = declared.added_to(spec, with_names_of(source, spec), training, access)
            spec = access.world.on_main(partial(with_shape_law, spec, with_names_of(source, spec), training))
            spec = with_units_of(spec, access.inherited) if access.inherited else spec
            if not access.smoke_test:
                check = partial(check_training_cases, access, source, splits, spec, is_random=split_seed is not None)
                suspects = access.world.on_main(check)
                doubtful = {} if names_parameters(path, layout) else suspects
            source = with_names_of(source, spec)
        for region in (spec, *spec.regions.values()):
            check_scales(region.scales, source.origin, own)
        for name, region in spec.regions.items():
            _sound(access, conform(_region_of(source, name), region), [case.name for case in own])
        if demand.mesh_edges and (num_input_points or num_query_points):
            key = "num_input_points" if num_input_points else "num_query_points"
            raise SettingError(key, "a model that follows the mesh's edges needs all of its points. Remove this.")

        whole, steady = input_frames == WHOLE_TRAJECTORY, own[0].frames == 1
        for key, value in (("input_frames", input_frames), ("max_frames", max_frames)):
            if steady and value is not None:
                raise SettingError(key, f"the cases in {source.origin} have one frame each. Remove this.")
        steps = {case.name: max(min(case.frames, max_frames or case.frames) - 1, 1) for case in own}
        if whole:
            if (shortest := min(steps.values())) < max(steps.values()):
                logger.warning(f"the cases in {source.origin} differ in length. Rollouts end after {shortest} steps")
            last = min(shortest, _SMOKE_TEST_STEPS) if access.smoke_test else shortest
            steps = dict.fromkeys(steps, last)
            start_frame = checked_start(start_frame, last, is_smoke_test=access.smoke_test)
        sampling = PointSampling(
            inputs=num_input_points,
            queries=num_query_points,
            independent_queries=True,
            coupled=queries_are_inputs or whole,
            seed=seed,
            unscored_seed=0 if whole else None,
        )
        spec = replace(
            spec,
            history=0 if steady else 1 if whole else int(input_frames or spec.history),
            num_timesteps=max(steps.values()) - start_frame,
            lookahead=demand.lookahead,
            trajectories=whole,
            queries_are_inputs=sampling.queries_are_inputs,
            grid=grid_for(spec, own, grid_resolution, in_order=num_input_points is None),
            num_inputs=most_inputs,
        )
        if reference is None:
            before = access.resumed or access.inherited
            earlier_radius = before and before.radius
            spec = replace(spec, radius=earlier_radius or choose_radius(source, training, spec, supernodes))
            if demand.mesh_edges:
                mesh = source.mesh(own[0].name)
                spec = replace(spec, edges_join="cells" if mesh and mesh.on_cells else "points")
        if grid_resolution is None:
            self.sample_grids = grids_of_samples(spec, own, steps, in_order=num_input_points is None)
        # Digests are of the numbers in the files, before any conversion of units.
        as_stored = own if source is files else access.world.on_main(lambda: survey(files, chosen, access.cache))
        if reference is None or access.purpose == "training":
            spec = _with_training_cases(access, spec, files, as_stored)
        self.record: dict[str, Any] = {
            "cases": list(steps),
            "layout": how_read(path, layout),
            "digest": dataset_digest(files, as_stored, spec),
        }
        if doubtful:
            self.record["doubtful_parameters"] = doubtful
        self._windows = Windows(source, steps, spec, sampling, demand, cache=access.case_cache, start_frame=start_frame)
        self.cuts_batches = True
        self.spec = with_sensitivities(spec, self._windows) if steady and reference is None else spec

    def __len__(self) -> int:
        return len(self._windows)

    def sample(self, index: int, draw: Draw) -> Batch:
        return self._windows.sample(index, draw)

    def cut_batch(self, indices: Sequence[int], draws: Sequence[Draw]) -> Batch:
        return self._windows.cut_batch(indices, draws)

    def case_mesh(self, index: int) -> Mesh | None:
        return self._windows.case_mesh(index)


def _splits(
    access: DataAccess,
    source: Source,
    reference: DataSpec | None,
    split: str,
    sizes: SplitSizes | None,
    seed: int | None,
    cases: Sequence[str] | None,
) -> Splits:
    """Return the cases of ``split``, and those of the other splits if the statistics may come from there."""
    splits: Splits = {}
    if cases is not None:
        if unknown := sorted(set(cases) - set(source.cases)):
            hint = suggest(unknown[0], source.cases)
            raise SettingError("cases", f"{source.origin} has no case '{unknown[0]}'. {hint}")
        splits[split] = cases
    elif split != "all" or reference is None:
        splits = splits_of_run(access, source, reference, sizes, seed)
    if split == "all" and cases is None:
        splits[split] = all_usable_cases(access, source)
    if splits.get(split):
        return splits
    if len(source.cases) == 1:
        raise SettingError("split", f"{source.origin} has no case for '{split}'. One case cannot be split.")
    raise SettingError(
        "split",
        f"{source.origin} has no case for '{split}'. Choose another, or set split_sizes. Cases that have trained the "
        "model, and their copies, are never held out.",
    )


def _resumed_spec(
    access: DataAccess,
    stored: DataSpec,
    source: Source,
    training: Sequence[CaseSummary],
    regions: Mapping[str, RegionChoice],
    quantities: Mapping[str, QuantityNode | None],
) -> DataSpec:
    """Return a resumed run's ``stored`` spec, with the quantities and the numbers of points that are asked for now."""
    if regions.keys() != stored.regions.keys():
        raise SettingError("regions", f"must be those that the run began with: {', '.join(stored.regions) or 'none'}.")
    # A case that lacks a parameter is refused, even if the run had it.
    lacking = [case for case in training if set(stored.parameters) - case.parameters.keys()]
    if unchecked := lacking or [case for case in training if case.name not in access.past.splits]:
        _check_against(stored, source, unchecked)
    region_specs = {}
    for name, choice in regions.items():
        conform(_region_of(source, name), stored.regions[name], choice.fields, choice.input_fields)
        region_specs[name] = replace(stored.regions[name], num_inputs=choice.num_points)
    spec = replace(stored, regions=region_specs, mixed_with=(), sensitivities={})
    spec = Declared(quantities=quantities).added_to(spec, source, training, access)
    typical = {name: stored.typical_results.get(name, moments) for name, moments in spec.typical_results.items()}
    return replace(spec, typical_results=typical)


def _with_training_cases(access: DataAccess, spec: DataSpec, source: Source, cases: Sequence[CaseSummary]) -> DataSpec:
    """Add the digests of the ``cases`` to those of the weights that the run starts from."""
    if access.resumed is not None and not access.resumed.trained_on:
        return replace(spec, trained_on=())  # a list of only the later cases would pass for a whole one
    return replace(spec, trained_on=joined(access.past.trained_on, [case_digests(source, cases, spec)]))


def _region_of(source: Source, name: str) -> Source:
    if name not in source.regions:
        hint = suggest(name, source.regions) if source.regions else "Say where it is under layout.regions."
        raise SettingError("regions", f"{source.origin} has no region '{name}'. {hint}")
    return source.regions[name]


def _fit_regions(
    access: DataAccess, source: Source, cases: Sequence[str], main: DataSpec, chosen: Mapping[str, RegionChoice]
) -> dict[str, DataSpec]:
    known = [source.regions[name] for name in chosen if name in source.regions]
    if len(known) > 1:  # which fills the cache with one reading of each case
        access.world.on_main(partial(survey_together, known, cases, access.cache))
    specs = {}
    for name, choice in chosen.items():
        if name in (INPUTS, QUERIES, SUPERNODES, GRID):
            raise SettingError("regions", f"a batch has points called '{name}' already. Rename the region.")
        region = _region_of(source, name)
        try:
            spec = fit_region(main, region, _sound(access, region, cases), choice.fields, choice.input_fields)
        except SettingError as error:
            raise SettingError("regions", f"{name}.{error}") from error
        specs[name] = replace(spec, num_inputs=choice.num_points)
    return specs


def _particles(
    access: DataAccess, reference: DataSpec | None, path: Path, split: str, history: int | str | None, seed: int | None
) -> Dataset:
    if split not in ("train", "valid", "test"):
        raise SettingError("split", f"{path} has the splits train, valid and test. Choose one.")
    velocities = (reference.history if reference else 1) if history in (None, WHOLE_TRAJECTORY) else history
    return ParticleDataset(
        access=access,
        reference=reference,
        path=path,
        split=split,  # type: ignore[arg-type]
        sample_type="whole_trajectory" if history == WHOLE_TRAJECTORY else "single_steps",
        position_frames=int(velocities or 1) + 1,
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


def _check_against(spec: DataSpec, source: Source, cases: Sequence[CaseSummary]) -> None:
    case = cases[0]
    if len(case.lower) != spec.ndim:
        raise SettingError("path", f"{source.origin} is in {len(case.lower)}D, and the training data in {spec.ndim}D.")
    if (case.frames == 1) != (spec.history == 0):
        raise SettingError("path", f"of {source.origin} and the training data, one is steady and the other is not.")
    if missing := [name for name in spec.parameters if name not in case.parameters]:
        raise SettingError("path", f"{source.origin} lacks the parameter '{missing[0]}'. Add a parameters.json.")
    for other in cases:
        if differences := other_constants(spec, other.constants, other.parameters):
            remedy = "Correct it or leave it out, or make that a parameter and train on cases in which it varies."
            raise SettingError("path", f"{source.origin}: {other.name}: {differences[0]}. {remedy}")
    changing = {name for case in cases for name in case.schedules if name in spec.parameters}
    if unexpected := sorted(changing - set(spec.changing_parameters)):
        problem = f"in {source.origin}, {unexpected[0]} changes in time, but it did in no training case"
        raise SettingError("path", f"{problem}. Leave out the cases in which it changes, or train on some of them.")
    if spec.time_step and case.time_step and not math.isclose(spec.time_step, case.time_step, rel_tol=0.01):
        problem = f"{source.origin} has a frame every {case.time_step:g}, but the model's step is {spec.time_step:g}"
        if case.time_step > spec.time_step:
            raise SettingError("path", f"{problem}. Write its frames more often, or train on the longer step.")
        raise SettingError("layout", f"{problem}. To resample it, set time_step: {spec.time_step:g} in the layout.")
