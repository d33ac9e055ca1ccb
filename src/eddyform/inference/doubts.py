"""What speaks against the answers for one case, apart from its novelty."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from eddyform.batch.batch import QUERIES
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.frames import Parameters
from eddyform.cases.start import Start
from eddyform.inference.inputs.parameters import shape_parameters
from eddyform.inference.inputs.shape_parameters import contradicted
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.models.pod import PodModel
from eddyform.models.slice_model import SliceModel
from eddyform.trust.moving_points import MovingPoints
from eddyform.trust.ranges import (
    contradicted_domain,
    unfamiliar,
    unfamiliar_mesh,
    unfamiliar_parameters,
    unfamiliar_queries,
)
from eddyform.trust.seams import unfamiliar_seams
from eddyform.trust.shapes import MeshedShape
from eddyform.trust.starts import StartCheck


class CaseDoubts:
    """The doubts of one ``question`` about one case. ``moves`` says that its mesh will follow the designs."""

    def __init__(self, predictor: Predictor, start: Start, question: Question, *, moves: bool) -> None:
        self._predictor, self._start, self._question, self._moves = predictor, start, question, moves
        self._start_check = StartCheck(predictor.spec, start)
        self._shape = MeshedShape(predictor.spec, start)

    def of_designs(self, designs: Sequence[Parameters]) -> list[str]:
        """Return each doubt once, whichever of the ``designs`` it bears on."""
        values = {**self._start.schedules, **{name: [design[name] for design in designs] for name in designs[0]}}
        outside = [f"{sentence}. Check the units" for sentence in unfamiliar_parameters(self._predictor.spec, values)]
        misfits = filter(None, (self._start_check.misfit({**self._start.parameters, **design}) for design in designs))
        return [*outside, *self.of_all_designs, *islice(misfits, 1)]

    def apply_under(self, parameters: Parameters) -> bool:
        """Return whether there is a doubt of the answer under these ``parameters``."""
        if self.of_all_designs or self._predictor.doubts or self._is_driven_too_far:
            return True
        outside = unfamiliar_parameters(self._predictor.spec, {name: [value] for name, value in parameters.items()})
        return bool(self._start_check.misfit(parameters)) or any(outside)

    @cached_property
    def corrected(self) -> dict[str, float]:
        """The values that the mesh shows in place of the stated ones, and for which it is answered.

        They cannot be read off points alone, or off other shapes.
        """
        if not (self._contradicted and self._predictor.spec.walls) or self._shape.is_of_another_family:
            return {}
        return self._contradicted if self._shape.best_fit.matches else {}

    @cached_property
    def of_all_designs(self) -> list[str]:
        predictor, spec, start = self._predictor, self._predictor.spec, self._start
        strange = unfamiliar(spec, start, has_novelty=predictor.known is not None)
        doubts = [*(f"{sentence}. Check the units" for sentence in strange), *start.doubts]
        doubts += [*unfamiliar_seams(spec, start), *self._start_check.too_early()]
        doubts += self._of_the_shape()
        doubts += unfamiliar_mesh(spec, start, is_calibrated=predictor.intervals is not None)
        if isinstance(predictor.model, SliceModel):
            doubts += self._of_sizes(predictor.model.forming)
        if isinstance(start.shape, BoundedShape):  # ``unfamiliar`` has asked for its walls, so these are complete.
            doubts += start.shape.doubts
        if self._question.queries is not None:
            doubts += unfamiliar_queries(spec, start, self._question.queries)
        if self._question.stepper.mode == "latent" and not predictor.trained_in_latent:
            doubts.append("the model was not trained for latent rollouts, so this one will drift")
        return doubts

    @cached_property
    def _is_driven_too_far(self) -> bool:
        """Whether a parameter leaves its training range at some step, which spoils the later steps too."""
        changing = {name: values for name, values in self._start.schedules.items() if len(values) > 1}
        return any(unfamiliar_parameters(self._predictor.spec, changing))

    @cached_property
    def _contradicted(self) -> dict[str, float]:
        """What the mesh shows of the parameters that it contradicts."""
        predictor = self._predictor
        if isinstance(predictor.model, PodModel):  # That model checks every point.
            return {}
        return contradicted(predictor.spec, self._shape, predictor.parameters)

    def _of_the_shape(self) -> Iterator[str]:
        model = self._predictor.model
        if isinstance(model, PodModel):
            yield from self._shape.doubts(read=())
            yield from self._of_places(model)
            return
        if not self.corrected:
            yield from contradicted_domain(self._predictor.spec, self._start)
            yield from self._shape.doubts(read=self._predictor.parameters)
        for name, value in self._contradicted.items():
            answered = ", for which it is answered" if self.corrected else ""
            yield f"{name} is {self._start.parameters[name]:g}, but its shape is like one with {value:.3g}{answered}"

    def _of_places(self, model: PodModel) -> Iterator[str]:
        spec, start = self._predictor.spec, self._start
        # Where the mesh will follow the designs, it stands for the case's own parameters.
        parameters = {**start.parameters, **(start.stated_parameters if self._moves else {})}
        row = model.row_of(spec.conditions({name: parameters.get(name, 0.0) for name in spec.parameters}))
        unstated = set(spec.parameters) - start.stated_parameters.keys() if self._moves else set()
        modes, pos = model.by_region[QUERIES], spec.place(start.positions())
        if (places := modes.expected_places(row, pos)) is None:
            return
        points = MovingPoints(modes.places, row)
        if other := points.other_parameter(pos, model.parameter_names):
            name, side = other
            if name not in unstated:
                yield f"its points are not quite where its parameters put them, but as for a {side} {name}"
        elif strain := points.undue_strain(places, pos, modes.rounding):
            yield f"its cells differ by {strain:.1%} from those that its parameters stand for"
        elif unstated.isdisjoint(shape_parameters(spec)) and modes.is_shifted(places, pos):
            yield "its points are not quite where its parameters put them. Check those that describe the shape"

    def _of_sizes(self, weighed: Sequence[str]) -> Iterator[str]:
        """Tell of the sets of points that have no cells, although the model has ``weighed`` them by their sizes."""
        spec, case = self._predictor.spec, self._start.case
        for region in case.regions:
            had_cells = (spec if region is None else spec.regions[region]).has_cells
            if had_cells and (region or QUERIES) in weighed and not case.geometry().measures.get(region):
                what = "it" if region is None else f"its region '{region}'"
                yield f"{what} has no cells, so its points count alike, where in training they counted by their sizes"
