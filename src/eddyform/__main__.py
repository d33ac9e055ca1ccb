"""``python -m eddyform``, which is also how the ranks of ``--devices`` are started."""

import sys

from eddyform.app.cli import main
from eddyform.cluster.launch import end_with_launcher

if __name__ == "__main__":
    end_with_launcher()
    sys.exit(main())
