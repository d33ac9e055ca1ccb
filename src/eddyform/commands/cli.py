"""The ``eddyform`` command. Each subcommand imports what it needs, so that help and launching are immediate."""

import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from eddyform.config.flags import FlagParser
from eddyform.core.errors import UserError, suggest
from eddyform.core.interrupt import ending_on_stop_signals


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
    "report": ("commands.report:report", "Write an HTML page about runs, or compare them in a table or a plot"),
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
        with ending_on_stop_signals():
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
