"""Where run files and templates are looked for."""

from collections.abc import Sequence
from pathlib import Path

from eddyform.core.errors import ConfigError, Problem, suggest
from eddyform.core.names import user_path

SUFFIXES = (".yaml", ".yml")
_FOLDER_NAMES = ("zztemplates", "templates")


def shipped(name: str) -> Path:
    """Return the ``yamls`` or ``templates`` folder, inside an installed package or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def find_yaml(stem: Path) -> Path | None:
    """Return the file that ``stem`` means, with either suffix or none given."""
    bare = str(stem.with_suffix("") if stem.suffix in SUFFIXES else stem)
    candidates = [stem, *(Path(bare + suffix) for suffix in SUFFIXES)]
    return next(filter(Path.is_file, candidates), None)


def find_run_file(name: str) -> Path:
    """Return the file given to ``--hp``: a path, or the name of a shipped recipe such as ``quickstart``."""
    given, recipes = user_path(name), shipped("yamls")
    if file := find_yaml(given) or find_yaml(recipes / name.removeprefix("yamls/")):
        return file
    nearby = [path for suffix in SUFFIXES for path in given.parent.glob(f"*{suffix}")]
    raise ConfigError([Problem((), f"no such run file. {suggest(name, [*nearby, *_names(recipes)])}", name)])


def template_folders(run_file: Path, explicit: Path | None) -> list[Path]:
    """List ``--template_path``, then the templates of the working directory, the run file's project and the package."""
    if explicit is not None and not explicit.is_dir():
        raise ConfigError([Problem((), f"'{explicit}' is not a folder.", "--template_path")])
    above = run_file.resolve().parents
    project = next((folder.parent for folder in above if folder.name == "yamls"), above[0])
    of_user = [root / name for root in (Path(), project) for name in _FOLDER_NAMES]
    folders: dict[Path, Path] = {}
    for folder in (explicit, *of_user, shipped("templates")):
        if folder is not None and folder.is_dir():
            folders.setdefault(folder.resolve(), folder)
    return list(folders.values())


def find_template(name: str, folders: Sequence[Path]) -> Path:
    """Return the template's file in the first of the ``folders`` that has it. Raises ValueError if none has."""
    for folder in folders:
        if file := find_yaml(folder / name):
            return file
    known = [template for folder in folders for template in _names(folder)]
    raise ValueError(f"no template '{name}' in {', '.join(map(str, folders))}. {suggest(name, known)}")


def _names(folder: Path) -> list[str]:
    return [str(path.relative_to(folder).with_suffix("")) for end in SUFFIXES for path in folder.rglob(f"*{end}")]
