"""Where run files and templates are looked for."""

from dataclasses import dataclass
from pathlib import Path

from eddyform.core.errors import ConfigError, Problem, suggest
from eddyform.core.names import user_path

SUFFIXES = (".yaml", ".yml")
_FOLDER_NAMES = ("zztemplates", "templates")


def shipped(name: str) -> Path:
    """The ``yamls`` or ``templates`` folder: inside an installed package, or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def find_yaml(stem: Path) -> Path | None:
    """The file that ``stem`` means, with either suffix or none given."""
    bare = str(stem.with_suffix("") if stem.suffix in SUFFIXES else stem)
    return next((path for path in (stem, *(Path(bare + s) for s in SUFFIXES)) if path.is_file()), None)


def find_run_file(name: str) -> Path:
    """The file given to ``--hp``: a path, or the name of a shipped recipe such as ``quickstart``."""
    given, recipes = user_path(name), shipped("yamls")
    if found := find_yaml(given) or find_yaml(recipes / name.removeprefix("yamls/")):
        return found
    nearby = [path for suffix in SUFFIXES for path in given.parent.glob(f"*{suffix}")]
    raise ConfigError([Problem((), f"no such run file. {suggest(name, [*nearby, *_names(recipes)])}", name)])


@dataclass(frozen=True)
class TemplatePath:
    """The folders that ``${yaml:}`` searches. The first that has the file wins."""

    folders: tuple[Path, ...]

    @classmethod
    def around(cls, run_file: Path, explicit: Path | None = None) -> "TemplatePath":
        """``--template_path``, the working directory, the run file's own project, then the shipped templates."""
        if explicit is not None and not explicit.is_dir():
            raise ConfigError([Problem((), f"'{explicit}' is not a folder.", "--template_path")])
        above = run_file.resolve().parents
        project = next((folder.parent for folder in above if folder.name == "yamls"), above[0])
        own = [root / name for root in (Path(), project) for name in _FOLDER_NAMES]
        candidates = [*([explicit] if explicit else []), *own, shipped("templates")]
        unique = {folder.resolve(): folder for folder in reversed(candidates) if folder.is_dir()}
        return cls(tuple(folder for folder in dict.fromkeys(candidates) if folder in unique.values()))

    def find(self, name: str) -> Path:
        """Raises ValueError when no folder has the template."""
        for folder in self.folders:
            if found := find_yaml(folder / name):
                return found
        known = [known for folder in self.folders for known in _names(folder)]
        raise ValueError(f"no template '{name}' in {', '.join(map(str, self.folders))}. {suggest(name, known)}")


def _names(folder: Path) -> list[str]:
    return [str(path.relative_to(folder).with_suffix("")) for s in SUFFIXES for path in folder.rglob(f"*{s}")]
