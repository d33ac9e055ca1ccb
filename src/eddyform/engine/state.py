"""Everything that a run must carry over an interruption or a rollback, and the files it goes into."""

import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_map_only

from eddyform.balancing.balancer import Balancer
from eddyform.core.errors import CheckpointError, TrainingError
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context, Wanted
from eddyform.engine.parts import Part, load_weights
from eddyform.engine.precision import all_finite
from eddyform.store.checkpoints import LATEST, Snapshot

logger = logging.getLogger(__name__)

_PLAIN = (type(None), bool, int, float, str, bytes)
_INTERVAL = re.compile(r"(, |\()[EUS]\d+(_[EUS]\d+)*\)")


def _loadable(value: Any) -> Any:
    """Return ``value`` in the types that load without running code. Raises TypeError with the type that does not."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in _PLAIN or isinstance(value, Tensor):
        return value
    if isinstance(value, dict):
        return {_loadable(key): _loadable(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_loadable, value))
    raise TypeError(type(value).__name__)


def _collect_states(callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Return each callback's state. One that could not be loaded is left out, or it would spoil the checkpoint."""
    states = {}
    for callback in callbacks:
        state = callback.state_dict()
        try:
            states[callback.name] = _loadable(state)
        except TypeError as error:
            logger.warning(
                f"the state of {callback.name} holds a {error}, so it is not saved and a resume will lack it. "
                "Return tensors, numbers, text, lists and dicts from state_dict"
            )
    return states


def _without_interval(name: str) -> str:
    return _INTERVAL.sub(lambda match: ")" if match[1] == ", " else "", name.partition(" #")[0])


def _match_states(callbacks: Sequence[Callback], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return each callback's stored state. A callback whose interval has changed gets it too, if only one fits."""
    names = [callback.name for callback in callbacks]
    matched = {name: stored[name] for name in names if name in stored}
    unmatched = [name for name in names if name not in stored]
    for name in unmatched:
        kind = _without_interval(name)
        rivals = [rival for rival in unmatched if _without_interval(rival) == kind]
        orphans = [orphan for orphan in stored if orphan not in names and _without_interval(orphan) == kind]
        if len(rivals) == len(orphans) == 1:
            matched[name] = stored[orphans[0]]
    return matched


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
    """Saves, resumes and rolls back a run. What a rollback returns to is saved too, so that a resume is exact.

    A save in the background that fails raises from the next ``write`` or ``wait``.
    """

    def __init__(self, ctx: Context, callbacks: Sequence[Callback], balancer: Balancer | None) -> None:
        self._parts, self._scaler = ctx.parts, ctx.precision.scaler
        self._callbacks, self._balancer = callbacks, balancer
        background = ctx.settings.background_checkpoints
        self._in_background = ctx.world.device.type == "cuda" if background is None else background
        self.writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._writing: Future[None] | None = None
        self._kept: dict[str, Any] | None = None
        self._held: dict[str, list[str]] = {}

    def keep(self) -> None:
        trained = [(part, part.optimizer) for part in self._parts if part.optimizer is not None]
        state = {
            "weights": {part.owner: dict(part.module.state_dict()) for part, _ in trained},
            "optimizers": {part.owner: optimizer.state_dict() for part, optimizer in trained},
            **self._of_the_loss(),
            "callbacks": _collect_states([callback for callback in self._callbacks if callback.follows_weights]),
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
        stored = _match_states(self._callbacks, trainer.get("callbacks", {}))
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

        def save(contents: Mapping[str, Any]) -> None:
            for tag in order:
                ctx.store.checkpoints.save(tag, Snapshot(**contents[tag]))
                if wanted[tag].weights:
                    logger.debug(f"saved the checkpoint '{tag}'")
            for tag in released:
                ctx.store.checkpoints.remove(tag)

        if self._in_background:
            self.wait()  # so that the host holds one copy at most
            self._writing = self.writer.submit(save, _copy_on_cpu(contents))
        else:
            save(contents)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def has_failed_to_write(self) -> bool:
        return self._writing is not None and self._writing.done() and self._writing.exception() is not None

    def weights_are_finite(self) -> bool:
        return all_finite(parameter.detach() for part in self._parts for parameter in part.module.parameters())

    def _of_the_loss(self) -> dict[str, Any]:
        balancer = {} if self._balancer is None else {self._balancer.method: self._balancer.state_dict()}
        return {"grad_scaler": self._scaler.state_dict(), "balancer": balancer}

    def _load(self, state: Mapping[str, Any]) -> None:
        if self._balancer is not None:
            method = self._balancer.method
            if method in state.get("balancer", {}):
                self._balancer.load_state_dict(state["balancer"][method])
            else:
                logger.warning(f"the checkpoint has no state for the balancer {method}, which starts afresh")
        if state.get("grad_scaler"):
            self._scaler.load_state_dict(state["grad_scaler"])
        stored = _match_states(self._callbacks, state.get("callbacks", {}))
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
            "preparation": asdict(ctx.preparation),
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
            "callbacks": _collect_states(callbacks),
            "held": self._held,
            "kept": self._kept if resumable else None,
        }
        return Snapshot(files, counters | dict(loop) | trainer)
