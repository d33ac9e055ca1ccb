"""Opening a model together with what it knows of its training cases."""

import logging
from dataclasses import dataclass
from pathlib import Path

from eddyform.core.errors import UserError
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.run.calibrating import training_cases
from eddyform.run.recorded_cases import recorded_cases
from eddyform.run.trained_run import TrainedRun, open_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    """A run folder or an export, and the flags that choose among its weights."""

    path: Path
    checkpoint: str | None = None
    ema: bool | float = False
    device: str | None = None
    trust_code: bool = False

    def open(self) -> Predictor:
        export = open_model(self.path, self.checkpoint, self.ema, self.trust_code)
        return Predictor(export, self.device, self.trust_code)

    def open_knowing_its_cases(self, *, required: bool) -> Predictor:
        """Open the model with a description of its training cases, which are read now unless it is calibrated."""
        predictor = self.open()
        if predictor.known is None and self.path.is_dir() and predictor.spec.motion is None:
            predictor.known = training_cases(TrainedRun(self.path, self.trust_code), predictor)
        if predictor.known is None and required:
            remedy = "Give its run folder with the cases in their place, or run eddyform calibrate before exporting."
            raise UserError(f"{self.path} does not know the cases that it was trained on. {remedy}")
        return predictor

    def any_training_case(self, predictor: Predictor) -> InputCases:
        """Return a training case to predict on, for a model that reads nothing of a case but its parameters."""
        spec = predictor.spec
        first = next(recorded_cases(TrainedRun(self.path, self.trust_code)), None) if self.path.is_dir() else None
        if first is None or spec.walls or spec.given_channels or not first.path.exists():
            raise UserError(f"{self.path} needs a geometry to predict on. Give a case, or a folder of them, as INPUT.")
        logger.info(f"the mesh, and any parameter that is neither searched nor set, are those of {first.names[0]}")
        return first.for_model(predictor, first.names[:1])
