"""Running many independent jobs in worker processes, with progress."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from eddyform.core.errors import UserError

Work = Callable[[str], None]
"""Does the job of that name. It is pickled once for each worker."""

_Outcome = tuple[str, str | None]  # name, failure
_SECONDS_PER_LINE = 5.0
_HAS_PROCESS_GROUPS = hasattr(os, "killpg")


def run_jobs(label: str, work: Work, names: Sequence[str], workers: int, *, isolated: bool = False) -> None:
    """Do all jobs that can be done, and then raise for those that failed.

    A lone worker is this process, unless ``isolated`` is set, as it must be for work that starts programs.
    """
    workers = min(workers, len(names))
    in_workers = workers > 1 or isolated
    outcomes = _in_workers(work, names, workers) if in_workers else (_attempt(work, name) for name in names)
    failures = []
    with closing(outcomes), closing(_with_progress(outcomes, label, len(names))) as shown:
        for name, failure in shown:
            if failure:
                failures.append(f"  {name}: {failure}")
                print(f"{name} failed: {failure.splitlines()[0]}", file=sys.stderr, flush=True)
    if failures:
        head = f"{len(failures)} of {len(names)} failed. The others are kept, and the same command tries these again:"
        raise UserError("\n".join([head, *sorted(failures)]))


def _attempt(work: Work, name: str) -> _Outcome:
    try:
        work(name)
        return name, None
    except (UserError, OSError) as error:
        return name, str(error)
    except Exception as error:  # hours of other jobs should not be lost to one
        return name, f"{error!r}\n{traceback.format_exc()}"


def _in_workers(work: Work, names: Sequence[str], workers: int) -> Generator[_Outcome, None, None]:
    """Yield the outcomes. A standard pool cannot tell which job crashed a worker, and leaves its programs running."""
    context = multiprocessing.get_context("spawn")  # HDF5, VTK and OpenMP do not survive a fork
    waiting = list(reversed(names))
    processes: dict[Any, BaseProcess] = {}
    busy: dict[Any, str] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                pipe = next((pipe for pipe in processes if pipe not in busy), None)
                if pipe is None:
                    pipe, far_end = context.Pipe()
                    processes[pipe] = context.Process(target=_serve, args=(work, far_end), daemon=True)
                    processes[pipe].start()
                    far_end.close()
                busy[pipe] = waiting.pop()
                with suppress(OSError):  # a dead worker is noticed below
                    pipe.send(busy[pipe])
            for pipe in wait(list(busy)):
                yield _collect(pipe, busy.pop(pipe), processes)
    finally:
        for process in processes.values():
            _end(process)


def _collect(pipe: Any, name: str, processes: dict[Any, BaseProcess]) -> _Outcome:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        process = processes.pop(pipe)
        _end(process)
        cause = "A file may be damaged, or memory may have run out: try fewer --workers."
        return name, f"its process ended with the status {process.exitcode}. {cause}"


def _end(process: BaseProcess) -> None:
    if process.pid is not None:
        with suppress(ProcessLookupError, PermissionError):
            _kill_with_programs(process.pid)
        process.terminate()  # it may not have founded its group yet
        process.join()


def _kill_with_programs(worker: int) -> None:
    """Kill a worker and the programs that it has started. Only a group still finds those of one that has crashed."""
    if _HAS_PROCESS_GROUPS:
        os.killpg(worker, signal.SIGKILL)
        return
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(worker).children(recursive=True), psutil.Process(worker)]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()  # which on Windows kills


def _serve(work: Work, pipe: Connection) -> None:
    """Do jobs as the leader of a process group, which ends with the command, even if that is killed."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        _kill_with_programs(os.getpid())

    if _HAS_PROCESS_GROUPS:
        os.setpgid(0, 0)
    threading.Thread(target=end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(work, pipe.recv()))


def _with_progress(outcomes: Iterable[_Outcome], label: str, total: int) -> Generator[_Outcome, None, None]:
    """Yield the ``outcomes``, with a bar on a terminal, and a line every few seconds in a log."""
    if total and sys.stdout.isatty():
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as bar:
            yield from bar.track(outcomes, total, description=label)
        return
    last_line_at = time.monotonic()
    for done, outcome in enumerate(outcomes, start=1):
        yield outcome
        if done == total or time.monotonic() - last_line_at > _SECONDS_PER_LINE:
            print(f"{label}: {done} of {total}", flush=True)
            last_line_at = time.monotonic()
