"""Prints the table of docs/performance.md: python -m benchmarks [NAME,NAME]"""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import peers, rollouts, scaling, training

GROUPS = (
    *(training.training, training.quality, rollouts.rollouts, rollouts.loading, peers.loops, peers.operators),
    *(scaling.points, scaling.memory, scaling.opening, scaling.sharing),
)


def main(chosen: str | None) -> None:
    groups = {group.__name__: group for group in GROUPS}
    names = chosen.split(",") if chosen else list(groups)
    if set(names) - groups.keys():
        sys.exit(f"choose from: {','.join(groups)}")
    os.environ["PYTHONWARNINGS"] = "ignore"
    table = sys.stdout
    print("| Work | Figure | Behind it |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        for name in names:
            for row in groups[name](Path(folder)):
                print(f"| {' | '.join(row)} |", file=table, flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
