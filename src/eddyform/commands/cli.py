"""The ``eddyform`` command. Each subcommand imports what it needs, so that help and launching are immediate."""

import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from eddyform.commands.inputs import model_files
from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError, suggest
from eddyform.core.interrupt import ending_on_stop_signals
from eddyform.files.destinations import Inputs, claimed_file


def _report(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform report", "Write a self-contained HTML page about one or more runs.")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run folder, finished or not")
    help = "the page to write (default: report.html, in the run folder if there is only one)"
    parser.add_argument("--output", "-o", type=Path, metavar="FILE", help=help)
    flags = parser.parse_all(arguments)
    from eddyform.report.page import is_report, write_report

    goes_into_the_run = len(flags.runs) == 1 and os.access(flags.runs[0], os.W_OK)
    output = flags.output or (flags.runs[0] if goes_into_the_run else Path()) / "report.html"
    if output.exists() and not is_report(output):
        raise UserError(f"{output} exists and is not a report, so it is left as it is. Choose another --output.")
    inputs = Inputs(file for run in flags.runs for file in model_files(run))
    with claimed_file(output, inputs, "--output", overwrite=True):
        write_report(flags.runs, output)
    print(output)
    return 0


def _kinds(arguments: Sequence[str]) -> int:
    parser = FlagParser("eddyform kinds", "List the kinds that a run file can name, and their keys.")
    parser.add_argument("name", nargs="?", metavar="NAME", help="a kind to explain, or a group such as callback")
    flags = parser.parse_all(arguments)
    from eddyform.runfile.reference import describe_kinds

    print(describe_kinds(flags.name))
    return 0


# The function and the purpose of each command.
_COMMANDS = {
    "train": ("commands.train:train", "Train or evaluate as a run file describes (python main_train.py)"),
    "submit": ("commands.submit:submit", "Submit runs, chains and sweeps to SLURM (python main_sbatch.py)"),
    "queue": ("cluster.queue:work_queue", "Run each run file in a folder once (python main_run_folder.py)"),
    "report": ("commands.cli:_report", "Write one HTML page about one or more runs"),
    "kinds": ("commands.cli:_kinds", "List the kinds that a run file can name, and their keys"),
    "generate": ("commands.generate:generate", "Make training data: flows with OpenFOAM, or loaded plates"),
    "inspect": ("commands.inspect:inspect", "Show what a folder of simulations holds, and what is wrong with it"),
    "init": ("commands.init:init", "Write a run file for a folder of simulations"),
    "evaluate": ("commands.evaluate:evaluate", "Repeat a run's evaluations, or score it on other data"),
    "calibrate": ("commands.evaluate:calibrate", "Fit prediction intervals and a check for unfamiliar cases"),
    "export": ("commands.export:export", "Write a run's model to one file"),
    "predict": ("commands.predict:predict", "Predict from initial states or new geometries"),
    "suggest": ("commands.designs:suggest", "Rank which cases to simulate next"),
    "optimize": ("commands.designs:optimize", "Find the best design among those that the model can be trusted on"),
    "convert": ("commands.convert:convert", "Convert simulations to a pack, which is quick to read"),
    "preprocess": ("commands.convert:preprocess", "Prepare the raw ShapeNet-Car download"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``eddyform`` with ``arguments``, by default those of this process, and return the exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        commands = [f"  {known:<12}{purpose}" for known, (_, purpose) in _COMMANDS.items()]
        print("\n".join(["usage: eddyform COMMAND [--help] ...", "", *commands]))
        return 0
    if name not in _COMMANDS:
        print(f"error: unknown command '{name}'. {suggest(name, _COMMANDS)}", file=sys.stderr)
        return 2
    try:
        with warnings.catch_warnings(), ending_on_stop_signals():
            warnings.filterwarnings("ignore", message=".*torch.jit.script")  # from importing torch_geometric
            return int(pkgutil.resolve_name(f"eddyform.{_COMMANDS[name][0]}")(rest))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except MemoryError as error:
        print(f"error: out of memory. {error}".rstrip(), file=sys.stderr)
        return 1
    except BrokenPipeError:  # the output went to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("error: interrupted. What is finished is kept.", file=sys.stderr)
        return 128 + signal.SIGINT
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
