"""Everything that a run must carry over an interruption or a rollback, and the files it goes into."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from eddyform.balancing.balancer import Balancer
from eddyform.core.errors import CheckpointError, TrainingError
from eddyform.engine.callback import Callback
from eddyform.engine.callback_state import collect_states, match_states
from eddyform.engine.context import Context
from eddyform.engine.parts import Part, load_weights
from eddyform.engine.precision import Precision, all_finite
from eddyform.engine.saves import Wanted
from eddyform.engine.writer import Writer
from eddyform.store.checkpoints import LATEST, Snapshot

logger = logging.getLogger(__name__)


def _copy_on_cpu(state: Any) -> Any:
    copies: dict[object, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:  # several sets may hold the same weights
        key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in copies:
            copies[key] = tensor.detach().to("cpu", copy=True)
        return copies[key]

    return tree_map_only(Tensor, copy, state)


def restore_parts(parts: Sequence[Part], snapshot: Snapshot, origin: str, *, optimizers: bool) -> None:
    """Load the weights of the parts that ``snapshot`` has, which must include all that are trained."""
    for part in parts:
        if (weights := snapshot.files.get((part.owner, "model"))) is not None:
            load_weights(part.module, weights["state_dict"], f"{part.owner} in {origin}")
        elif part.optimizer is not None:
            owners = ", ".join(sorted({owner for owner, _ in snapshot.files}))
            raise CheckpointError(f"{origin} has no weights for {part.owner}, only for: {owners}.")
        if part.optimizer is not None and optimizers:
            try:
                if (state := snapshot.files.get((part.owner, "optim"))) is None:
                    raise CheckpointError("it was saved without optimizer state")
                part.optimizer.load_state_dict(state)
            except CheckpointError as error:
                remedy = "Choose another checkpoint, or use resume_initializer with load_optim: false."
                raise CheckpointError(f"cannot resume {part.owner} from {origin}: {error}. {remedy}") from error


class TrainingState:
    """Saves, resumes and rolls back a run. What a rollback returns to is saved too, so that a resume is exact."""

    def __init__(
        self,
        parts: Sequence[Part],
        precision: Precision,
        callbacks: Sequence[Callback],
        balancer: Balancer | None,
        writer: Writer,
    ) -> None:
        self._parts, self._precision, self._callbacks = parts, precision, callbacks
        self._balancer, self._writer = balancer, writer
        self._kept: dict[str, Any] | None = None
        self._held: dict[str, list[str]] = {}

    def keep(self) -> None:
        trained = [(part, part.optimizer) for part in self._parts if part.optimizer is not None]
        state = {
            "weights": {part.owner: dict(part.module.state_dict()) for part, _ in trained},
            "optimizers": {part.owner: optimizer.state_dict() for part, optimizer in trained},
            **self._of_the_loss(),
            "callbacks": collect_states([callback for callback in self._callbacks if callback.follows_weights]),
        }
        self._kept = _copy_on_cpu(state)

    def roll_back(self) -> None:
        if self._kept is None:
            raise TrainingError("a callback asked for a rollback before any asked to keep a state (Action.KEEP).")
        kept = _copy_on_cpu(self._kept)  # an optimizer adopts the tensors it is given
        for part in self._parts:
            if part.optimizer is not None:
                part.module.load_state_dict(kept["weights"][part.owner])
                part.optimizer.load_state_dict(kept["optimizers"][part.owner])
        self._load(kept)

    def resume(self, trainer: Mapping[str, Any]) -> None:
        """Take over what a checkpoint's trainer file holds besides the clock."""
        self._load(trainer)
        self._kept = trainer.get("kept") or self._kept
        self._held = dict(trainer.get("held", {}))
        stored = match_states(self._callbacks, trainer.get("callbacks", {}))
        unmatched = [callback for callback in self._callbacks if callback.name not in stored]
        if fresh := [callback.display_name for callback in unmatched if callback.state_dict()]:
            logger.warning(f"the checkpoint has no state for these callbacks, which start afresh: {', '.join(fresh)}")

    def write(self, ctx: Context, wanted: Mapping[str, Wanted], loop: Mapping[str, Any]) -> None:
        """Write the sets. Those that can be resumed go last, because a resume does not return for the others."""
        before = {tag for tags in self._held.values() for tag in tags}
        for tag, request in wanted.items():
            for holder, keep_last in request.holders.items():
                self._held[holder] = [*self._held.get(holder, []), tag][-(keep_last or 0) :]
        released = before - {tag for tags in self._held.values() for tag in tags}
        order = sorted(wanted, key=lambda tag: (wanted[tag].can_resume(self._parts), tag == LATEST))
        contents = {tag: vars(self._snapshot(ctx, tag, wanted[tag], loop)) for tag in order}
        if self._writer.in_background:
            self._writer.wait()  # so that the host holds one copy at most
            contents = _copy_on_cpu(contents)

        def job() -> None:
            for tag in order:
                ctx.store.checkpoints.save(tag, Snapshot(**contents[tag]))
                if wanted[tag].weights:
                    logger.debug(f"saved the checkpoint '{tag}'")
            for tag in released:
                ctx.store.checkpoints.remove(tag)

        self._writer.submit(job)

    def weights_are_finite(self) -> bool:
        return all_finite(parameter.detach() for part in self._parts for parameter in part.module.parameters())

    def _of_the_loss(self) -> dict[str, Any]:
        balancer = {} if self._balancer is None else {self._balancer.method: self._balancer.state_dict()}
        return {"grad_scaler": self._precision.state_dict(), "balancer": balancer}

    def _load(self, state: Mapping[str, Any]) -> None:
        if self._balancer is not None:
            method = self._balancer.method
            if method in state.get("balancer", {}):
                self._balancer.load_state_dict(state["balancer"][method])
            else:
                logger.warning(f"the checkpoint has no state for the balancer {method}, which starts afresh")
        self._precision.load_state_dict(state.get("grad_scaler", {}))
        stored = match_states(self._callbacks, state.get("callbacks", {}))
        for callback in self._callbacks:
            if callback.name in stored:
                callback.load_state_dict(stored[callback.name])

    def _snapshot(self, ctx: Context, tag: str, wanted: Wanted, loop: Mapping[str, Any]) -> Snapshot:
        counters = ctx.clock.counters()
        stamp = {
            "ckpt": counters if tag == ctx.clock.tag else tag,
            "abs_ckpt": counters,
            "stage_id": ctx.store.stage_id,
            **ctx.spec.units(),
            "spec": asdict(ctx.spec),
            "preparation": ctx.preparation.as_dict(),
        }
        files = {key: payload | stamp for key, payload in wanted.extras.items()}
        for part in self._parts:
            if part.owner in wanted.weights:
                weights = {"state_dict": part.module.state_dict(), "ctor_kwargs": dict(part.ctor_kwargs)}
                files[part.owner, "model"] = weights | stamp
            if part.owner in wanted.optimizers and part.optimizer is not None:
                files[part.owner, "optim"] = part.optimizer.state_dict() | {"abs_ckpt": counters}
        resumable = wanted.can_resume(self._parts)
        # State as large as the weights is left out where there is no optimizer state to go on with anyway.
        callbacks = [callback for callback in self._callbacks if resumable or not callback.follows_weights]
        trainer = {
            "resumable": resumable,
            **self._of_the_loss(),
            "callbacks": collect_states(callbacks),
            "held": self._held,
            "kept": self._kept if resumable else None,
        }
        return Snapshot(files, counters | dict(loop) | trainer)
