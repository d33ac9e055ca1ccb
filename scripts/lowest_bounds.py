"""Make an environment in the given folder with the lowest version of each package that setup.cfg accepts.

It lies over the environment that runs this script, and takes from that the tools and torch, which is gigabytes.
"""

import configparser
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

SETUP = Path(__file__).resolve().parents[1] / "setup.cfg"
SHARED = ("torch",)


def lowest_versions() -> list[str]:
    """Return a pin for each lower bound of the package and its extras."""
    setup = configparser.ConfigParser()
    setup.read(SETUP, encoding="utf-8")
    lists = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    pins = set()
    for line in "\n".join(lists).split():
        requirement = Requirement(line)
        for bound in requirement.specifier:
            if bound.operator == ">=" and requirement.name not in SHARED:
                pins.add(f"{requirement.name}=={bound.version}")
    return sorted(pins)


def make_environment(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "shared.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n", "utf-8")
    # The tools that lie beneath want newer versions, and pip would list each such wish.
    options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-warn-conflicts", "--only-binary=:all:"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", *options, *lowest_versions()], check=True)


if __name__ == "__main__":
    make_environment(Path(sys.argv[1]).resolve())
