"""Starting the runs of a sweep or a chain: as SLURM jobs, or on this machine one after another."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eddyform.cluster.job_script import Job
from eddyform.cluster.launch import INTERRUPTED_STATUS, forwarding_signals, train_command
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import UserError
from eddyform.files.atomic import write_text


@dataclass(frozen=True)
class PlannedStage:
    """One stage of a chain, with a resolved run file and a run folder for each point of the sweep."""

    name: str
    configs: list[dict[str, Any]]
    arguments: list[str]  # of eddyform train, besides --hp
    folders: list[Path]


def freeze(stages: Sequence[PlannedStage], folder: Path) -> None:
    """Write all run files to ``folder``, so that later edits of the originals change nothing."""
    try:
        for number, stage in enumerate(stages, start=1):
            for point, config in enumerate(stage.configs):
                write_text(folder / f"stage{number}_{point}.yaml", dump_yaml(config))
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}. Submit from another folder.") from error


def run_here(stages: Sequence[PlannedStage], folder: Path, *, dry_run: bool) -> int:
    """Run the frozen runs in turn, and return the exit status. A failure costs only the later stages of its chain."""
    failed = []
    children: list[subprocess.Popen[bytes]] = []
    with forwarding_signals(children) as signals:
        for chain in _chains(stages, folder):
            for name, run_folder, command in chain:
                print(f"{name}: {run_folder}", flush=True)
                if dry_run:
                    continue
                children[:] = [subprocess.Popen(command)]
                status = children[0].wait()
                if signals or status == INTERRUPTED_STATUS:
                    script = _write_continuation(stages, folder)
                    with contextlib.suppress(OSError):  # the terminal may be gone
                        print(f"to continue all of these runs: sh {shlex.quote(str(script))}", flush=True)
                    return INTERRUPTED_STATUS
                if status != 0 or "state: finished" not in (run_folder / "status.yaml").read_text("utf-8"):
                    failed.append(name)
                    break
    if failed:
        raise UserError(f"these runs did not finish: {'; '.join(failed)}")
    return 0


def _chains(stages: Sequence[PlannedStage], folder: Path) -> list[list[tuple[str, Path, list[str]]]]:
    """Return the name, the run folder and the command of each stage, for each point of the sweep."""
    chains: list[list[tuple[str, Path, list[str]]]] = [[] for _ in stages[0].configs]
    for number, stage in enumerate(stages, start=1):
        for point, chain in enumerate(chains):
            command = train_command(["--hp", str(folder / f"stage{number}_{point}.yaml"), *stage.arguments])
            chain.append((stage.configs[point]["name"], stage.folders[point], command))
    return chains


def _write_continuation(stages: Sequence[PlannedStage], folder: Path) -> Path:
    """Write a script that starts or continues each unfinished run, as ``run_here`` would."""
    lines = [
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"trap 'exit {INTERRUPTED_STATUS}' INT TERM HUP",
        "failed=0",
        """is_finished() { grep -qs '^state: finished' "$1/status.yaml"; }""",
        """finish() { run=$1; shift; is_finished "$run" || { "$@" && is_finished "$run"; }; }""",
    ]
    for chain in _chains(stages, folder):
        calls = [shlex.join(["finish", str(run_folder), *command]) for _, run_folder, command in chain]
        lines.append(f"{' && '.join(calls)} || failed=1")
    script = folder / "continue.sh"
    write_text(script, "\n".join([*lines, "exit $failed", ""]))
    return script


def jobs_of(stages: Sequence[PlannedStage], base: Job, folder: Path, *, is_sweep: bool) -> list[Job]:
    """Return a job with the resources of ``base`` for each stage. A sweep makes each job an array."""
    point = '"$SLURM_ARRAY_TASK_ID"' if is_sweep else "0"
    jobs = []
    for number, stage in enumerate(stages, start=1):
        arguments = f"--hp {shlex.quote(f'{folder}/stage{number}_')}{point}.yaml {shlex.join(stage.arguments)}"
        jobs.append(replace(base, name=stage.name, arguments=arguments, array=len(stage.configs) if is_sweep else None))
    return jobs


def send(jobs: Sequence[Job], template: Path | None, stages: Sequence[PlannedStage], folder: Path) -> None:
    """Submit the ``jobs``, each to start after the one before. A queue worker's job has no ``stages``."""
    scripts = [job.text(template) for job in jobs]
    freeze(stages, folder)
    earlier = None
    for number, (job, script) in enumerate(zip(jobs, scripts, strict=True), start=1):
        file = folder / f"stage{number}.sh"
        write_text(file, script)
        log = job.chdir / _directive(script, "output|o", "slurm-%j.out")
        if "%" not in str(log.parent):  # SLURM silently fails a job whose log has no folder
            log.parent.mkdir(parents=True, exist_ok=True)
        waiting = [f"--dependency={'aftercorr' if job.array else 'afterok'}:{earlier}", "--kill-on-invalid-dep=yes"]
        job_id = _sbatch(file, waiting if earlier else [])
        print(f"submitted job {job_id}, to start after {earlier}" if earlier else f"submitted job {job_id}")
        print(f"  log: {re.sub('%[jA]', job_id, str(log)).replace('%a', '*').replace('%%', '%')}")
        if stages:
            print("\n".join(f"  run folder: {job.chdir / path}" for path in stages[number - 1].folders))
        earlier = job_id


def world_size_of(job: Job, template: Path | None) -> int:
    """Return the number of ranks. A user's script ``template`` may set the tasks per node itself."""
    tasks = "" if template is None else _directive(job.text(template), "ntasks-per-node|tasks-per-node", "")
    return job.nodes * (int(tasks) if tasks.isdecimal() else job.tasks)


def _directive(script: str, names: str, default: str) -> str:
    values = re.findall(rf"^#SBATCH\s+--?(?:{names})[= ]\s*(.+)$", script, flags=re.MULTILINE)
    return shlex.split(values[-1])[0] if values else default


def _sbatch(script: Path, options: Sequence[str]) -> str:
    """Submit a script, and return the job's id."""
    env = {"SLURM_KILL_BAD_EXIT": "1", **os.environ}  # for the srun of a template of the user's
    command = ["sbatch", "--parsable", *options, str(script)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=env)
    except FileNotFoundError:
        raise UserError("there is no sbatch on this machine. Use --local to run here, or --dry_run.") from None
    if result.returncode != 0:
        raise UserError(f"sbatch refused {script}: {result.stderr.strip()}")
    return result.stdout.split()[-1].partition(";")[0]


def gpus_per_node(partition: str | None) -> int | None:
    """Return the fewest GPUs of any GPU node in the partition, or in the default partition. None without SLURM."""
    try:
        listing = subprocess.run(["sinfo", "-h", "-o", "%P %G"], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    counts = []
    for line in listing.stdout.splitlines():
        name, _, resources = line.partition(" ")
        is_chosen = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_chosen:
            counts.append(sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)", resources))))
    return min(filter(None, counts), default=0)
