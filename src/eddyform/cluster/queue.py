"""The ``queue`` command: workers that drain one folder of run files.

A worker claims a file by moving it to ``running/<stage id>/``, and holds a lock there while it works. What lies there
unlocked was interrupted, and the next worker continues it.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from eddyform.cluster.launch import INTERRUPTED_STATUS, forwarding_signals, lifeline, train_command
from eddyform.config.document import load_document
from eddyform.config.flags import FlagParser, TrainFlags, parse_train_flags
from eddyform.config.templates import SUFFIXES
from eddyform.core.errors import ConfigError, Problem, UserError
from eddyform.core.names import new_stage_id
from eddyform.files.locks import exclusively

_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 1.0
_PER_RUN = ("hp", "stage_id", "resume_stage_id", "check")


def _run_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in SUFFIXES and path.is_file())


@contextmanager
def _lock(slot: Path) -> Iterator[bool]:
    with ExitStack() as held:
        try:
            is_ours = held.enter_context(exclusively(slot / ".lock"))
        except OSError as error:
            raise UserError(f"cannot lock a file in {slot}: {error.strerror}. Put the queue elsewhere.") from error
        yield is_ours


@contextmanager
def _claimed(folder: Path) -> Iterator[Path | None]:
    """Yield the next file, in a slot that is locked meanwhile. Interrupted runs come first."""
    interrupted = [file for slot in sorted(folder.glob("running/*")) for file in _run_files(slot)]
    for file in filter(Path.exists, interrupted):
        with _lock(file.parent) as is_ours:
            if is_ours and file.exists():
                yield file
                return
    for file in _run_files(folder):
        slot = folder / "running" / new_stage_id()
        slot.mkdir(parents=True)
        with _lock(slot):
            try:
                if 0 <= time.time() - file.stat().st_mtime < _SETTLE_SECONDS:  # it may still be being written
                    time.sleep(_SETTLE_SECONDS)
                file.rename(slot / file.name)
            except FileNotFoundError:  # another worker was quicker
                shutil.rmtree(slot, ignore_errors=True)
                continue
            yield slot / file.name
            return
    yield None


def _names_its_run(file: Path, flags: TrainFlags) -> bool:
    with suppress(ConfigError):  # the run itself will report that
        return load_document(file, flags.overrides, flags.template_path).plain().get("stage_id") is not None
    return False


def _gpus_are_idle(devices: Sequence[int]) -> bool:
    command = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader", f"--id={','.join(map(str, devices))}"]
    try:
        return not subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"--start_on_idle cannot ask nvidia-smi: {error}") from error


def _set_aside(file: Path, target: Path) -> Path:
    target.mkdir(exist_ok=True)
    name = f"{file.stem}.{file.parent.name}{file.suffix}" if (target / file.name).exists() else file.name
    file.rename(target / name)
    return target / name


def _run(
    file: Path, folder: Path, passed: Sequence[str], flags: TrainFlags, children: list["subprocess.Popen[bytes]"]
) -> int:
    arguments = ["--hp", str(file), "--module_path", str(folder), "--resume", "auto"]
    if not _names_its_run(file, flags):
        arguments += ["--stage_id", file.parent.name]
    # A worker may be one task of a SLURM job, but its runs are neither ranks of that nor may they requeue it.
    env = {name: value for name, value in os.environ.items() if name not in ("SLURM_JOB_ID", "SLURM_STEP_ID")}
    print(f"running {file.name}", flush=True)
    with lifeline() as (variables, descriptor), (file.parent / "errors.txt").open("wb") as errors:
        command = train_command([*arguments, *passed])
        child = subprocess.Popen(command, env=env | variables, pass_fds=[descriptor], stderr=subprocess.PIPE)
        children[:] = [child]
        assert child.stderr is not None
        for line in child.stderr:
            errors.write(line)
            print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        return child.wait()


def work_queue(arguments: Sequence[str]) -> int:
    purpose = "Run every YAML file in a folder, once each. Other flags go to eddyform train."
    parser = FlagParser("eddyform queue", purpose)
    parser.add_argument("--folder", type=Path, default=Path("yamls_run"), help="default: yamls_run")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--forever", action="store_true", help="wait for more files when the folder is empty")
    length.add_argument("--single", action="store_true", help="run one file only")
    parser.add_argument("--start_on_idle", action="store_true", help="first wait until nothing runs on --devices")
    queue, passed = parser.parse_known_args(arguments)
    flags, folder = parse_train_flags(["--hp", "", *passed]), queue.folder
    problems = list(flags.problems)
    for name in _PER_RUN:
        if getattr(flags, name):
            problems.append(Problem((), f"--{name} is for one run, not a queue.", "command line"))
    if not folder.is_dir():
        problems.append(Problem((), f"'{folder}' is not a folder. Create it.", "--folder"))
    if problems:
        raise ConfigError(problems)

    children: list[subprocess.Popen[bytes]] = []
    failures = 0
    with forwarding_signals(children) as signals:
        while queue.start_on_idle and not signals and not _gpus_are_idle(flags.devices or (0,)):
            time.sleep(_POLL_SECONDS)
        while not signals:
            with _claimed(folder) as file:
                if file is None and not queue.forever:
                    break
                if file is None or signals:
                    time.sleep(_POLL_SECONDS)
                    continue
                status = _run(file, folder, passed, flags, children)
                if status == INTERRUPTED_STATUS or (status != 0 and signals):
                    print(f"{file.name} was interrupted; the next worker on {folder} continues it", flush=True)
                    return INTERRUPTED_STATUS
                place = _set_aside(file, folder / ("failed" if status else "finished"))
                if status:
                    failures += 1
                    (file.parent / "errors.txt").rename(place.with_name(f"{place.name}.errors.txt"))
                ending = f"failed with status {status}" if status else "is finished"
                print(f"{file.name} {ending}: {place}", flush=True)
                shutil.rmtree(file.parent, ignore_errors=True)
            if queue.single:
                break
    return int(failures > 0)
