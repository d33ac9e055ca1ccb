"""``simulation_dataset``: anyone's simulations, with every unit and size taken from the training cases."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from eddyform.batch.needs import NO_DEMAND, Demand
from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import conform, in_units_of, with_names_of
from eddyform.core.errors import Problem, SettingError
from eddyform.core.schema import Bounds, GridSize, NonNegativeInt, PositiveInt, ascending, at_most_one
from eddyform.datasets.access import DataAccess, staged
from eddyform.datasets.dataset import WHOLE_TRAJECTORY, Dataset, DatasetKind, InputFrames
from eddyform.datasets.digests import dataset_digest
from eddyform.datasets.fitting.boundaries import GivenValues
from eddyform.datasets.fitting.declaring import Declared, with_sensitivities
from eddyform.datasets.fitting.natural_units import NaturalUnits, check_natural_units
from eddyform.datasets.fitting.spec import choose_radius, grid_for, grids_of_samples
from eddyform.datasets.particle_dataset import ParticleDataset
from eddyform.datasets.sampling import (
    PointSampling,
    checked_start,
    trajectories_have_no_queries,
)
from eddyform.datasets.simulation_spec import RegionChoice, check_against, fitted_spec, region_of, resumed_spec
from eddyform.datasets.splits import SplitSizes
from eddyform.datasets.training_cases import (
    check_training_cases,
    choose_splits,
    names_parameters,
    unseen_cases,
    with_training_cases,
)
from eddyform.datasets.windows import Windows
from eddyform.fields.formula import Formula
from eddyform.quantities.declared import QuantityNode
from eddyform.sources.cases import fingerprint_of
from eddyform.sources.layout import Layout
from eddyform.sources.opening import holds_particles, how_read, open_source, open_with_fields
from eddyform.sources.survey.cases import survey

logger = logging.getLogger(__name__)

_SMOKE_TEST_CASES, _SMOKE_TEST_STEPS = 24, 4
_PARTICLES = "holds particles, which take only split, input_frames and seed here."


def _walls_need_geometry(arguments: Mapping[str, Any]) -> Problem | None:
    for key in ("walls", "boundaries"):
        if arguments[key] is not None and not arguments["geometry"]:
            return Problem((key,), "has no effect without geometry: true. Set that too, or remove this.")
    return None


class SimulationDataset(DatasetKind):
    """The simulations at ``path``, in any of the formats of docs/formats.md, which ``layout`` can describe further.

    ``fields`` are predicted, and ``input_fields`` only given. By default the latter are those that do not change in
    time, and the former all others. ``input_frames: whole_trajectory`` is for rollouts. Samples begin at
    ``start_frame``, by default the training set's, and predictions then need the frames before it. ``regions`` adds
    further regions, each with its ``fields``, ``input_fields`` and ``num_points``.

    ``split_sizes`` is [train, valid, test] as counts or fractions of the cases, in their order or, with
    ``split_seed``, shuffled. Without it the split is the files' own, or else 80/10/10 %. ``cases`` names this
    dataset's instead. ``hold_out: interior`` stands for ``split_seed: 0``. Cases that have trained the model, and
    their copies, are never held out. Statistics, the scale of the positions and the default radius come from the run's
    training cases, also for a dataset at another path.

    ``geometry`` shows each point the nearest wall: of steady data among ``walls``, and of data in time among
    ``boundaries``, which also has the values that are given on each. ``references`` measures a field from a formula of
    the parameters, and ``scales`` divides it by one. ``loads`` lists the formulas in which a steady problem is linear.
    ``quantities`` declares single numbers, such as a force. Other datasets take all these from the training set.
    docs/quantities.md and docs/rollouts.md explain them.

    In LagrangeBench's layout, the input is ``input_frames`` velocities and the target is the acceleration.
    """

    rules = (
        at_most_one("queries_are_inputs", "num_query_points"),
        at_most_one("cases", "split_sizes"),
        at_most_one("cases", "split_seed"),
        ascending("num_input_points"),
        trajectories_have_no_queries,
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
        references: Mapping[str, Formula] | None = None,
        scales: Mapping[str, Formula] | None = None,
        loads: Sequence[Formula] | None = None,
        quantities: Mapping[str, QuantityNode | None] | None = None,
        split: Literal["train", "valid", "test", "all"] = "train",
        split_sizes: SplitSizes | None = None,
        split_seed: NonNegativeInt | None = None,
        hold_out: Literal["any", "interior"] = "any",
        cases: Sequence[str] | None = None,
        input_frames: InputFrames | None = None,
        start_frame: NonNegativeInt | None = None,
        max_cases: PositiveInt | None = None,
        max_frames: Annotated[int, Bounds(at_least=2)] | None = None,
        num_input_points: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
        num_query_points: PositiveInt | None = None,
        queries_are_inputs: bool = False,
        grid_resolution: GridSize | tuple[GridSize, ...] | None = None,
        seed: NonNegativeInt | None = None,
    ) -> None:
        if holds_particles(path):
            not_for_particles = {
                "layout": layout,
                "fields": fields,
                "input_fields": input_fields,
                "regions": regions,
                "geometry": geometry or None,
                "references": references,
                "scales": scales,
                "loads": loads,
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
            folder = staged(path, access, _particle_files)
            self._windows = _particles(access, reference, folder, split, input_frames, seed)
            self.spec = self._windows.spec
            return
        named = [*(fields or ()), *(input_fields or ())]
        if earlier := reference or access.resumed:
            named += [*earlier.fields, *earlier.given_channels]
        source = files = open_with_fields(staged(path, access, partial(_case_files, layout)), layout, named)
        if split_seed is None and hold_out == "interior":
            split_seed = 0
        splits = choose_splits(access, source, reference, split, split_sizes, split_seed, cases)
        limit = _SMOKE_TEST_CASES if access.smoke_test else None
        chosen = splits[split][:max_cases][:limit]
        if earlier is not None:
            source = in_units_of(conform(source, earlier, fields, input_fields), earlier)
        if reference is not None and access.purpose == "held_out":
            chosen = unseen_cases(access, files, chosen, reference)
        summaries = access.sound_cases(source, chosen)
        access.watch.add(source.origin, chosen, source.fingerprint)
        most_inputs = max(num_input_points) if isinstance(num_input_points, tuple) else num_input_points
        doubtful: dict[str, str] = {}
        training = summaries
        if reference is None and splits.get("train"):
            training = access.sound_cases(source, splits["train"][:limit])
        if reference is not None:
            spec = reference
            check_against(spec, source, summaries)
        elif access.resumed is not None:
            spec = resumed_spec(access, access.resumed, source, training, regions or {}, quantities or {})
        else:
            units = NaturalUnits(references=references or {}, scales=scales or {}, loads=loads or ())
            declared = Declared(
                geometry=geometry, walls=walls, boundaries=boundaries, units=units, quantities=quantities or {}
            )
            main = RegionChoice(fields=fields, input_fields=input_fields)
            spec = fitted_spec(access, source, training, main, regions or {}, declared)
            if not access.smoke_test:
                chosen_how = {"is_random": split_seed is not None, "are_named": cases is not None}
                check = partial(check_training_cases, access, source, splits, spec, **chosen_how)
                suspects = access.world.on_main(check)
                doubtful = {} if names_parameters(path, layout) else suspects
            source = with_names_of(source, spec)
        for region in (spec, *spec.regions.values()):
            check_natural_units(region, source.origin, summaries)
        for name, region in spec.regions.items():
            access.sound_cases(conform(region_of(source, name), region), [case.name for case in summaries])
        if demand.mesh_edges and (num_input_points or num_query_points):
            key = "num_input_points" if num_input_points else "num_query_points"
            raise SettingError(key, "a model that follows the mesh's edges needs all of its points. Remove this.")

        is_trajectory, steady = input_frames == WHOLE_TRAJECTORY, summaries[0].frames == 1
        for key, value in (
            ("input_frames", input_frames),
            ("max_frames", max_frames),
            ("start_frame", start_frame or None),
        ):
            if steady and value is not None:
                raise SettingError(key, f"the cases in {source.origin} have one frame each. Remove this.")
        steps = {case.name: max(min(case.frames, max_frames or case.frames) - 1, 1) for case in summaries}
        if start_frame is None:
            start_frame = reference.start_frame if reference else 0
        if is_trajectory:
            if (shortest := min(steps.values())) < max(steps.values()):
                logger.warning(f"the cases in {source.origin} differ in length. Rollouts end after {shortest} steps")
            last = min(shortest, _SMOKE_TEST_STEPS) if access.smoke_test else shortest
            steps = dict.fromkeys(steps, last)
            start_frame = checked_start(start_frame, last, is_smoke_test=access.smoke_test)
            history = min(spec.history, start_frame + 1)
        else:
            start_frame = checked_start(start_frame, min(steps.values()), is_smoke_test=access.smoke_test)
            history = 0 if steady else int(input_frames or spec.history)
        sampling = PointSampling(
            inputs=num_input_points,
            queries=num_query_points,
            independent_queries=True,
            coupled=queries_are_inputs or is_trajectory,
            seed=seed,
            unscored_seed=0 if is_trajectory else None,
        )
        spec = replace(
            spec,
            history=history,
            num_timesteps=max(steps.values()) - (start_frame if is_trajectory else 0),
            start_frame=start_frame,
            lookahead=demand.lookahead,
            trajectories=is_trajectory,
            queries_are_inputs=sampling.queries_are_inputs,
            grid=grid_for(spec, summaries, grid_resolution, in_order=num_input_points is None),
            num_inputs=most_inputs,
        )
        if reference is None:
            before = access.resumed or access.inherited
            earlier_radius = before and before.radius
            spec = replace(spec, radius=earlier_radius or choose_radius(source, training, spec, supernodes))
            if demand.mesh_edges:
                mesh = source.mesh(summaries[0].name)
                spec = replace(spec, edges_join="cells" if mesh and mesh.on_cells else "points")
        if grid_resolution is None:
            self.sample_grids = grids_of_samples(spec, summaries, steps, in_order=num_input_points is None)
        # Digests are of the numbers in the files, before any conversion of units.
        as_stored = summaries if source is files else access.world.on_main(lambda: survey(files, chosen, access.cache))
        if reference is None or access.purpose == "training":
            spec = with_training_cases(access, spec, files, as_stored)
        self.record: dict[str, Any] = {
            "cases": list(steps),
            "layout": how_read(path, layout),
            "digest": dataset_digest(files, as_stored, spec),
        }
        if doubtful:
            self.record["doubtful_parameters"] = doubtful
        self._windows = Windows(source, steps, spec, sampling, demand, cache=access.case_cache)
        self.cuts_batches = True
        self.spec = with_sensitivities(spec, self._windows) if steady and reference is None else spec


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
