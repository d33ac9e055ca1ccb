"""The ``submit`` command."""

import argparse
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eddyform.cluster import slurm
from eddyform.cluster.job_script import KNOWN_KEYS, Job, read_site, seconds_of
from eddyform.cluster.launch import INTERRUPTED_STATUS, forwarding_signals, train_command
from eddyform.config.flags import FlagParser, count, parse_train_flags, train_parser, with_plain_overrides
from eddyform.config.templates import find_yaml
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import ConfigError, Problem, UserError, suggest
from eddyform.core.names import new_stage_id, user_path
from eddyform.files.atomic import write_text

if TYPE_CHECKING:
    from eddyform.commands.campaign import Step

_FOR_SLURM = ("time", "nodes", "gpus", "gpus_per_node", "cpus_per_task", "account", "qos", "partition", "option")


def _positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.,@+-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name that SLURM allows")
    return text


def _parser() -> FlagParser:
    parser = FlagParser(
        "eddyform submit", "Check a run, freeze it and submit it to SLURM. Other flags go to eddyform train."
    )
    add = parser.add_argument
    add("--time", help="the limit of one job, such as 24:00:00; the run requeues itself until it is done")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--nodes", type=_positive, help="whole nodes (default: 1)")
    size.add_argument("--gpus", type=_positive, help="GPUs on one node")
    add("--gpus_per_node", "--tasks_per_node", type=_positive, metavar="N", help="default: as many as sinfo lists")
    add("--cpus_per_task", type=_positive, metavar="N", help="cores for each process and its loader workers")
    for name in ("account", "qos", "partition"):
        add(f"--{name}", type=_word, help=f"default: default_{name} in sbatch_config.yaml")
    add("--option", action="append", default=[], metavar="=--X=Y", help="any other option of sbatch")
    add("--script", choices=["train", "run_folder"], default="train", help="run_folder submits a queue worker")
    add("--preload", metavar="YAML", help="fills {preload} and {preload_yaml} in a script template of your own")
    add("--sweep", action="append", default=[], metavar="KEY=A,B", help="one run per value; several make a grid")
    add("--then", action="append", nargs="+", default=[], metavar=("FILE", "a.b=c"), help="a stage to run afterwards")
    add("--local", action="store_true", help="run here, one after another; the default without --time and sbatch")
    add("--dry_run", action="store_true", help="check and print, but write and submit nothing")
    return parser


def submit(arguments: Sequence[str]) -> int:
    parser = _parser()
    own, passed = parser.parse_known_args(with_plain_overrides(arguments))
    for_slurm = [name for name in _FOR_SLURM if getattr(own, name)]
    own.local |= not for_slurm and bool(own.sweep or own.then) and shutil.which("sbatch") is None
    if own.script == "train" and (unknown := train_parser().unknown_flags(passed, also=parser)):
        raise ConfigError(unknown)
    if own.local and (for_slurm or own.script != "train"):
        parser.error(f"--local cannot be combined with --{(for_slurm or ['script'])[0]}")
    if not own.local and seconds_of(own.time or "") is None:
        parser.error("--time is needed, as minutes, HH:MM:SS or D-HH:MM:SS (or --local, to run here)")
    if own.script != "train" and (own.sweep or own.then):
        parser.error("--sweep and --then need --script train")
    if any(re.search(r"[\0-\x1f]", word) for word in passed if own.script != "train"):
        parser.error("an argument holds a control character")
    folder = Path("submit", f"{time.strftime('%Y%m%d-%H%M%S')}-{new_stage_id()[:4]}").resolve()
    return _run_here(own, passed, folder) if own.local else _send(own, passed, folder)


def _plan(own: argparse.Namespace, passed: Sequence[str], world_size: int | None) -> list["Step"]:
    from eddyform.commands.campaign import plan_campaign  # imports torch, which --help should not wait for

    flags = parse_train_flags(passed)
    if flags.check:
        raise ConfigError([Problem((), "a job would only check its file. Use --dry_run.", "--check")])
    if flags.devices and world_size is not None:
        raise ConfigError([Problem((), "SLURM chooses the devices. Use --gpus or --nodes instead.", "--devices")])
    return plan_campaign(flags, own.sweep, own.then, world_size or len(flags.devices or (0,)))


def _freeze(steps: Sequence["Step"], folder: Path) -> None:
    try:
        for number, step in enumerate(steps, start=1):
            for place, config in enumerate(step.configs):
                write_text(folder / f"stage{number}_{place}.yaml", dump_yaml(config))
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}. Submit from another folder.") from error


def _run_here(own: argparse.Namespace, passed: Sequence[str], folder: Path) -> int:
    """A run that fails costs only the later stages of its own chain."""
    steps, failed = _plan(own, passed, None), []
    if not own.dry_run:
        _freeze(steps, folder)
    children: list[subprocess.Popen[bytes]] = []
    with forwarding_signals(children) as signals:
        for place in range(len(steps[0].configs)):
            for number, step in enumerate(steps, start=1):
                print(f"{step.configs[place]['name']}: {step.folders[place]}", flush=True)
                if own.dry_run:
                    continue
                children[:] = [subprocess.Popen(_local_command(step, number, place, folder))]
                status = children[0].wait()
                if signals or status == INTERRUPTED_STATUS:
                    script = _write_continuation(steps, folder)
                    with contextlib.suppress(OSError):  # the terminal may be gone
                        print(f"to continue all of these runs: sh {shlex.quote(str(script))}", flush=True)
                    return INTERRUPTED_STATUS
                if status != 0 or "state: finished" not in (step.folders[place] / "status.yaml").read_text("utf-8"):
                    failed.append(step.configs[place]["name"])
                    break
    if failed:
        raise UserError(f"these runs did not finish: {'; '.join(failed)}")
    return 0


def _local_command(step: "Step", number: int, place: int, folder: Path) -> list[str]:
    return train_command(["--hp", str(folder / f"stage{number}_{place}.yaml"), *step.arguments])


def _write_continuation(steps: Sequence["Step"], folder: Path) -> Path:
    """Write a script that starts or continues each frozen run which is not finished, as ``_run_here`` would."""
    lines = [
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"trap 'exit {INTERRUPTED_STATUS}' INT TERM HUP",
        "failed=0",
        """is_finished() { grep -qs '^state: finished' "$1/status.yaml"; }""",
        """finish() { run=$1; shift; is_finished "$run" || { "$@" && is_finished "$run"; }; }""",
    ]
    for place in range(len(steps[0].configs)):
        chain = [
            shlex.join(["finish", str(step.folders[place]), *_local_command(step, number, place, folder)])
            for number, step in enumerate(steps, start=1)
        ]
        lines.append(f"{' && '.join(chain)} || failed=1")
    write_text(script := folder / "continue.sh", "\n".join([*lines, "exit $failed", ""]))
    return script


def _template(own: argparse.Namespace) -> Path | None:
    template = Path(f"template_sbatch_{'gpus' if own.gpus else 'nodes'}.sh")
    return template.resolve() if template.is_file() else None


def _job(own: argparse.Namespace, passed: Sequence[str], site: dict[str, Any], folder: Path) -> Job:
    named = {key: getattr(own, key) or site.get(f"default_{key}") for key in ("account", "qos", "partition")}
    on_cpu = re.search(r"--accelerator[= ]cpu\b", " ".join(passed)) is not None
    asked = own.gpus or own.gpus_per_node or (None if on_cpu else site.get("gpus_per_node"))
    gpus = 0 if on_cpu else asked or slurm.gpus_per_node(named["partition"])
    gpus = 1 if gpus is None else gpus
    log = str(folder).replace("%", "%%") + ("/%A_%a.log" if own.sweep else "/%j.log")
    if "output" in site:
        log = str(user_path(site["output"]).resolve())
        log = log if "%" in log or Path(log).suffix else f"{log}/%j.log"
    return Job(
        name="queue",
        script=own.script,
        arguments=shlex.join(passed),
        time=own.time,
        nodes=own.nodes or 1,
        tasks=(asked or gpus or 1) if own.script == "train" else 1,
        gpus=gpus,
        cpus_per_task=own.cpus_per_task or site.get("cpus_per_task"),
        chdir=user_path(site.get("chdir", ".")).resolve(),
        log=log,
        preload=own.preload,
        options=[*site.get("options", ()), *own.option],
        site=site,
        **named,
    )


def _send(own: argparse.Namespace, passed: Sequence[str], folder: Path) -> int:
    site, template = read_site(), _template(own)
    if template is None:
        for key in site.keys() - KNOWN_KEYS:
            print(
                f"warning: sbatch_config.yaml: only a script template could use '{key}'. {suggest(key, KNOWN_KEYS)}",
                file=sys.stderr,
            )
        if own.preload:
            print("warning: --preload has no effect: each node stages the data when the run starts", file=sys.stderr)
    elif own.preload:
        passed = [*passed, "--datasets_were_preloaded"]
    base = _job(own, passed, site, folder)
    jobs, steps = [base], []
    if own.script == "train":
        tasks = base.tasks if template is None else _tasks_of(base.text(template), base.tasks)
        passed = _with_absolute_paths(passed, own)
        # The job reads static_config.yaml and the data from its own working directory, so it is checked from there.
        with contextlib.chdir(base.chdir):
            steps = _plan(own, passed, base.nodes * tasks)
        jobs = []
        for number, step in enumerate(steps, start=1):
            place = '"$SLURM_ARRAY_TASK_ID"' if own.sweep else "0"
            words = f"--hp {shlex.quote(f'{folder}/stage{number}_')}{place}.yaml {shlex.join(step.arguments)}"
            jobs.append(replace(base, name=step.name, arguments=words, array=len(step.configs) if own.sweep else None))
    scripts = [job.text(template) for job in jobs]
    if own.dry_run:
        print("\n".join(scripts), end="")
        return 0
    _freeze(steps, folder)
    earlier = None
    for number, script in enumerate(scripts, start=1):
        write_text(file := folder / f"stage{number}.sh", script)
        log = base.chdir / _directive(script, "output|o", "slurm-%j.out")
        if "%" not in str(log.parent):  # SLURM fails a job whose log has no folder, without a word
            log.parent.mkdir(parents=True, exist_ok=True)
        waiting = [f"--dependency={'aftercorr' if own.sweep else 'afterok'}:{earlier}", "--kill-on-invalid-dep=yes"]
        job_id = slurm.sbatch(file, waiting if earlier else [])
        print(f"submitted job {job_id}, to start after {earlier}" if earlier else f"submitted job {job_id}")
        print(f"  log: {re.sub('%[jA]', job_id, str(log)).replace('%a', '*').replace('%%', '%')}")
        print(
            "".join(f"  run folder: {base.chdir / path}\n" for path in (steps[number - 1].folders if steps else ())),
            end="",
        )
        earlier = job_id
    return 0


def _with_absolute_paths(passed: Sequence[str], own: argparse.Namespace) -> list[str]:
    """Paths on the command line mean what they meant where it was typed."""

    def absolute(path: str) -> str:
        return str(find_yaml(Path(path).resolve()) or path)

    for words in own.then:
        words[0] = absolute(words[0])
    flags = parse_train_flags(passed)
    paths = {name: value for name, value in vars(flags).items() if isinstance(value, Path)}
    return [*passed, "--hp", absolute(flags.hp), *(f"--{name}={path.resolve()}" for name, path in paths.items())]


def _directive(script: str, names: str, default: str) -> str:
    found = re.findall(rf"^#SBATCH\s+--?(?:{names})[= ]\s*(.+)$", script, flags=re.MULTILINE)
    return shlex.split(found[-1])[0] if found else default


def _tasks_of(script: str, default: int) -> int:
    tasks = _directive(script, "ntasks-per-node|tasks-per-node", "")
    return int(tasks) if tasks.isdecimal() else default
