"""Giving a case other parameters: the values whose answer would be wrong, and the mesh that moves with them."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES
from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Parameters, parameter_columns
from eddyform.cases.reading import shape_of
from eddyform.cases.start import Start
from eddyform.core.errors import DataError, UserError
from eddyform.fields.formula import computed, parameters_in
from eddyform.geometry.mesh import Mesh
from eddyform.inference.inputs.starts import read_start
from eddyform.inference.predictor import Predictor
from eddyform.models.pod import PodModel
from eddyform.sources.source import Source, SourceView
from eddyform.trust.moving_points import MovingPoints

_ROUNDING = 1e-6


def check_designs(predictor: Predictor, start: Start, designs: Sequence[Parameters], *, moves: bool) -> None:
    """Refuse the ``designs``, which have all parameters, if one is wrong. ``moves`` says that the mesh follows them."""
    spec, model = predictor.spec, predictor.model
    check_values(predictor, designs, start.name)
    if isinstance(model, PodModel) and not moves:
        meshed = [{**design, **stated_shape(spec, start)} for design in designs]
        if not has_the_mesh_of_its_modes(predictor, start, meshed if model.has_moving_points else meshed[:1]):
            raise DataError(
                f"{start.name}: pod_model knows only the mesh of its training cases, and with these parameters "
                f"this is another. {_remedy_for_another_mesh(model, spec, start, meshed[0])}"
            )
    if not moves:
        remedy = "Give a case that is meshed with that value"
        can_sweep = isinstance(model, PodModel) or free_shape_parameters(predictor)
        remedy += ", or give the values as --designs, without --format." if can_sweep else "."
        if spec.loads and not can_sweep:
            remedy += " To sweep it without a mesh, train without loads: with them, no Gaussian process answers."
        why = f"it describes the shape, and the mesh would stay as it is. {remedy}"
        _check_unchanged(start, shape_parameters(spec), designs, why)
    why = "the model is not conditioned on it. Leave it out, or train a model that is."
    _check_unchanged(start, predictor.unread, designs, why)


def check_values(predictor: Predictor, designs: Sequence[Parameters], case: str) -> None:
    """Refuse ``designs`` that have no natural units."""
    _check_scales(predictor.spec, designs, case)
    check_signs(predictor.spec, predictor.read, designs, case)


def _remedy_for_another_mesh(model: PodModel, spec: DataSpec, start: Start, design: Parameters) -> str:
    modes, pos = model.by_region.get(QUERIES), spec.place(start.positions())
    if modes and modes.moves and modes.has_points(pos):
        row = model.row_of(spec.conditions({**start.parameters, **design}))
        if other := MovingPoints(modes.places, row).other_parameter(pos, model.parameter_names):
            return f"Its points are as for a {other[1]} {other[0]}. State the value that it was meshed with."
    return (
        "Check that they are those of this mesh. For other points of the same shape, give that mesh and ask for them "
        "with --queries. For other shapes, train a slice_model."
    )


def placed_points(spec: DataSpec, start: Start) -> dict[str, torch.Tensor]:
    """Return the positions [N, D] of each set of points, as a model sees them."""
    return {region or QUERIES: spec.place(start.positions(region)) for region in start.case.regions}


def shape_parameters(spec: DataSpec) -> list[str]:
    """Return those that a mesh is made for: of its outline, and of what lies inside it."""
    of_the_outline = spec.shape_law.weights if spec.shape_law else {}
    return [name for name in spec.parameters if name in of_the_outline or name in spec.inner_parameters]


def free_shape_parameters(predictor: Predictor) -> list[str]:
    """Return the parameters that describe the shape, and that a design may change because a process answers for it."""
    answers = predictor.answers
    read = answers.parameters if answers is not None and answers.able else ()
    return [name for name in shape_parameters(predictor.spec) if name in read]


def signs_in_scales(spec: DataSpec) -> dict[str, int]:
    """Return the sign of each parameter that is a factor of a scale and had only that sign in training.

    Data of one sign does not tell what the other does: a displacement turns round with its load, its length stays,
    and a contact opens.
    """
    typical = {name: spec.ranges.get(name, (1.0,))[0] for name in spec.parameters}
    signs = {}
    for formula in sorted({*_field_scales(spec), *spec.result_scales.values()}):
        for name in parameters_in(formula):
            low, high = spec.ranges.get(name, (0, 0))
            at_zero = float(case_factors({"": formula}, [""], typical | {name: 0.0}))
            if low * high > 0 and (at_zero == 0 or not math.isfinite(at_zero)):
                signs[name] = 1 if low > 0 else -1
    return signs


def check_signs(spec: DataSpec, read: Collection[str], designs: Sequence[Parameters], case: str) -> None:
    """Refuse the other sign in a scale. Zero is right only for a load that the model does not ``read``."""
    for name, sign in signs_in_scales(spec).items():
        for design in designs:
            if design[name] * sign < 0 or (design[name] == 0 and name in read):
                side = "positive" if sign > 0 else "negative"
                raise DataError(
                    f"{case}: {name} is {design[name]:g}, but the model is scaled by it, and has seen it only {side}. "
                    f"Keep it {side}, or train on cases like this one too."
                )


def _field_scales(spec: DataSpec) -> list[str]:
    return sorted({scale for region in (spec, *spec.regions.values()) for scale in region.scales.values()})


def _check_scales(spec: DataSpec, designs: Sequence[Parameters], case: str) -> None:
    parameters, ones = parameter_columns(designs), torch.ones(len(designs), dtype=torch.float64)
    for scale in _field_scales(spec):
        units = computed(scale, parameters, ones)
        if spec.history and not units.all():
            raise DataError(f"{case}: the scale {scale} is 0, and the frames are divided by it. Correct it.")
        if not units.isfinite().all():
            raise DataError(f"{case}: the scale {scale} is not a finite number. Correct the parameters in it.")


def changes(start: Start, names: Collection[str], designs: Sequence[Parameters]) -> Iterator[str]:
    """Tell where a design gives one of ``names`` another value than the case states, or than the first design."""
    for name in names:
        fixed = start.stated_parameters.get(name, designs[0][name])
        for design in designs:
            if not math.isclose(design[name], fixed, rel_tol=_ROUNDING):
                yield f"{name} cannot be {design[name]:g} in place of {fixed:g}"


def _check_unchanged(start: Start, names: Collection[str], designs: Sequence[Parameters], why: str) -> None:
    for change in changes(start, names, designs):
        raise UserError(f"{start.name}: {change}, since {why}")


def stated_shape(spec: DataSpec, start: Start) -> dict[str, float]:
    """Return the parameters of the shape that the files of a ``start`` state, whatever has been set."""
    return {name: start.stated_parameters[name] for name in shape_parameters(spec) if name in start.stated_parameters}


def has_the_mesh_of_its_modes(predictor: Predictor, start: Start, designs: Sequence[Parameters]) -> bool:
    """Return whether the points of a ``start`` are those on which a ``pod_model`` answers for all ``designs``."""
    spec, model = predictor.spec, predictor.model
    assert isinstance(model, PodModel)
    given = {name: pos.to(predictor.device) for name, pos in placed_points(spec, start).items()}
    return all(model.was_fitted_on(given, spec.conditions({**start.parameters, **design})) for design in designs)


def can_be_moved(predictor: Predictor, start: Start) -> bool:
    """Return whether the model moves points with the parameters, and this is one of the meshes that it makes."""
    spec, model, stated = predictor.spec, predictor.model, start.stated_parameters
    if not isinstance(model, PodModel) or not model.moves(placed_points(spec, start)):
        return False
    is_stated = set(shape_parameters(spec) or model.parameter_names) <= set(stated)
    return not is_stated or has_the_mesh_of_its_modes(predictor, start, [stated])


def keeps_its_mesh(predictor: Predictor, start: Start) -> bool:
    """Return whether the parameters of a ``start`` describe the shape that its files were made for."""
    names = shape_parameters(predictor.spec)
    if not names or not set(names) <= set(start.stated_parameters) or any(changes(start, names, [start.parameters])):
        return False
    return has_the_mesh_of_its_modes(predictor, start, [start.parameters])


def moved(predictor: Predictor, start: Start, design: Parameters) -> Start:
    """Return ``start`` under the parameters of a ``design``, with its points where those put them."""
    spec, model, start = predictor.spec, predictor.model, start.under(design)
    assert isinstance(model, PodModel)
    places = model.moving_places(spec.conditions(start.parameters))

    def view(name: str, region: Source) -> Source:
        return _Moved(region, spec.locate(places[name].cpu())) if name in places else SourceView(region)

    source = view(QUERIES, start.source)
    further = [*filter(None, start.case.regions), *(spec.walls.regions if spec.walls else ())]
    source.regions = {name: view(name, start.source.regions[name]) for name in further}
    there = read_start(spec, shape_of(spec, source, start.name), range(start.frame, start.frame + 1), 1)
    return replace(start, case=replace(there.case, parameters=start.case.parameters), shape=there.shape)


class _Moved(SourceView):
    """A region of one case, with its points at other ``positions``."""

    def __init__(self, source: Source, positions: Tensor) -> None:
        super().__init__(source)
        self._positions = positions

    def positions(self, case: str) -> Tensor:
        return self._positions

    def grid(self, case: str) -> None:
        return None

    def mesh(self, case: str) -> Mesh | None:
        # Of cells that move only the centres are predicted. A quantity that then lacks its areas says so.
        if (mesh := self._source.mesh(case)) is None or mesh.on_cells:
            return None
        dataset = mesh.dataset.cast_to_unstructured_grid().copy()
        points = np.array(dataset.points, dtype=np.float64)
        rows = np.arange(len(points)) if mesh.order is None else mesh.order
        points[np.ix_(rows, np.array(mesh.axes))] = self._positions.numpy()
        dataset.points = points
        return replace(mesh, dataset=dataset)
