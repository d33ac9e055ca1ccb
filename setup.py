"""Recipes and templates live at the top of the checkout, where users edit them, and travel inside the package."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRecipes(build_py):
    def run(self) -> None:
        super().run()
        for folder in () if self.editable_mode else ("yamls", "templates"):
            self.copy_tree(folder, str(Path(self.build_lib, "eddyform", folder)))


setup(cmdclass={"build_py": BuildWithRecipes})
