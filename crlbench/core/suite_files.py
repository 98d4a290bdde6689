"""Finding a suite's file from what the user typed, and loading it.

NAME.toml holds a suite's default version, and NAME@N.toml beside it holds any other.
"""

import re
from importlib import resources
from importlib.metadata import EntryPoint
from pathlib import Path

from .errors import UsageError, unknown
from .files import read_declaration
from .libraries import entry_points
from .suite import Suite
from .user_code import Source

# The built-in suites that have presets for other sizes, under names such as "elevator-15".
SIZED = re.compile(r"(y-chain|elevator|hidden-grid-centre|hidden-grid-random)(-\d+)?")


def load_suite(suite: str | Path | Suite) -> Suite:
    """A suite by its installed NAME or NAME@VERSION, with :DATA for other data, or from a file."""
    if isinstance(suite, Suite):
        return suite
    installed = _installed()
    name, colon, data = str(suite).partition(":")
    if isinstance(suite, str) and (path := _find(suite, installed)):
        return _load(path, suite, installed)
    if colon and not Path(suite).is_file() and (path := _find(name, installed)):
        return _with_data(_load(path, name, installed), Path(data).expanduser(), str(suite))
    if Path(suite).suffix.lower() == ".toml" or Path(suite).is_file():
        return _load(Path(suite), str(suite), installed, is_users=True)
    raise _unknown("suite", name if "@" in name else str(suite), installed)


def list_suites(every_version: bool = False) -> list[Suite]:
    """Every installed suite, in its default version unless all are asked for."""
    installed = _installed()
    names = [name for name in sorted(installed) if every_version or "@" not in name]
    return [_load(installed[name], name, installed) for name in names]


def other_versions(suite: Suite) -> list[Suite]:
    """Those whose files lie beside this one's."""
    installed = _installed()
    files = [path for path in _versions_beside(suite.path) if path != suite.path]
    if suite.path in [path.resolve() for path in installed.values()]:
        return [_load(path, path.stem, installed) for path in files]
    folder = Path(suite.source).parent
    return [load_suite(folder / path.name) for path in files]


def _load(path: Path, source: str, installed: dict[str, Path], is_users: bool = False) -> Suite:
    suite = read_declaration(path, Suite)
    suite._path, suite._source = path.resolve(), source
    _, at, version = path.stem.partition("@")
    if at and not is_users and version != str(suite.version):
        raise UsageError(f"{path} says version = {suite.version}, and its name says {version}.")
    suite._is_default = not (f"{suite.name}@{suite.version}" in installed if is_users else at)
    asked = suite.presets
    if asked and not (asked == suite.name or _find(asked, installed) or SIZED.fullmatch(asked)):
        raise UsageError(f"{path}: {_unknown('suite in presets:', asked, installed)}")
    suite._preset_name = _users_presets(suite) if is_users else asked or suite.name
    if is_users:
        suite._beside = [x for x in suite.modules if Source.beside(x, suite.path.parent)]
    if suite.data and suite.data.path:
        suite.read_data(suite.path.parent / Path(suite.data.path).expanduser())
    return suite


def _find(name: str, installed: dict[str, Path]) -> Path | None:
    """The default version answers to its number too."""
    if name in installed:
        return installed[name]
    plain, _, version = name.partition("@")
    default = installed.get(plain)
    return default if default and str(_version(default)) == version else None


def _unknown(kind: str, name: str, installed: dict[str, Path]) -> UsageError:
    plain = name.partition("@")[0]
    if plain not in installed:
        return unknown(kind, name, [one for one in installed if "@" not in one])
    versions = sorted(map(_version, _versions_beside(installed[plain])))
    choices = ", ".join(f"{plain}@{version}" for version in versions)
    return UsageError(f"Unknown {kind} {name[:100]!r}. The versions of {plain} are: {choices}.")


def _version(path: Path) -> int:
    return read_declaration(path, Suite).version


def _versions_beside(path: Path) -> list[Path]:
    pattern = re.escape(path.stem.partition("@")[0]) + r"(@\d+)?"
    return sorted(one for one in path.parent.glob("*.toml") if re.fullmatch(pattern, one.stem))


def _users_presets(suite: Suite) -> str:
    name = suite.presets or _likest_built_in(suite)
    ours, hers = SIZED.fullmatch(name), SIZED.fullmatch(suite.name)
    return suite.name if ours and hers and hers[1] == ours[1] and hers[2] else name


def _likest_built_in(suite: Suite) -> str:
    """The built-in suite that has the same environments and the likest kwargs, if there is one."""

    def traits(one: Suite) -> set[str]:
        return {repr(item) for task in one.tasks.values() for item in task.kwargs.items()}

    def likeness(one: Suite) -> tuple[bool, float]:
        mine, theirs = traits(suite), traits(one)
        return one.name == suite.name, len(mine & theirs) / max(len(mine | theirs), 1)

    if not all(task.built_in for task in suite.tasks.values()):
        return ""
    envs = {task.env for task in suite.tasks.values()}
    kin = [one for one in list_suites() if envs <= {task.env for task in one.tasks.values()}]
    if sized := SIZED.fullmatch(suite.name):
        kin = [one for one in kin if one.name == sized[1]] or kin
    # The version is dropped, so that her scores do not move when the built-in suite's is raised.
    return max(kin, key=likeness).preset_name.partition("@")[0] if kin else ""


def _with_data(suite: Suite, path: Path, source: str) -> Suite:
    """Other data makes another suite, with its own name and results."""
    if suite.data is None or source.endswith(":"):
        raise UsageError(f"--suite {source} needs a suite that reads data, and a path after ':'.")
    found = suite.read_data(path)
    note = f"The data is {path.resolve().name}, with hash {found}."
    changed = suite.model_copy(update={"name": f"{suite.name}-{found[:8]}", "note": note})
    changed._source = source
    return changed


def _installed() -> dict[str, Path]:
    """An entry point names the package of one suite, or a package whose every TOML file is one."""

    def folder(point: EntryPoint) -> Path:
        return Path(str(resources.files(point.module)))

    folders = map(folder, entry_points(group="crlbench.suite_folders"))
    files = [path for one in folders for path in one.rglob("*.toml")]
    for point in entry_points(group="crlbench.suites"):
        default = folder(point) / f"{point.name}.toml"
        files += [default, *_versions_beside(default)]
    return {path.stem: path for path in files}
