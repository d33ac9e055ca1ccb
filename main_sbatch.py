"""The same as ``eddyform submit``."""

import sys

try:
    from eddyform.commands.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"error: {error}. Run 'make install', then 'source .venv/bin/activate'.")

if __name__ == "__main__":
    sys.exit(main(["submit", *sys.argv[1:]]))
