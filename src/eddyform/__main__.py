"""``python -m eddyform``, which is also how the ranks of ``--devices`` are started."""

import sys

from eddyform.cluster.launch import end_with_launcher
from eddyform.commands.cli import main

if __name__ == "__main__":
    end_with_launcher()
    sys.exit(main())
