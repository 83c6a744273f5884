"""Finds what a project's commands need besides its files: its environments, interpreters and installed packages."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from chargehand.workspace.bubblewrap import SYSTEM_PATH, is_system

_PROGRAMS = ("python", "python3", "pytest", "node", "go", "java", "ruby")
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_LOGINS = ("pip.conf", ".condarc", "condarc", "etc/npmrc", "conda-meta")
"""Where an installation keeps the addresses of private package indexes, with their passwords."""
_SITES = ("site-packages", "dist-packages")
_NODE_MODULES = ("[!.]*/node_modules", "packages/*/node_modules", "apps/*/node_modules")
_INNER_ENVIRONMENTS = ("[!.]*/*venv/pyvenv.cfg", "[!.]*/[!.]*/.venv/pyvenv.cfg")
_CONDA_ENVIRONMENTS = ("*/conda-meta", ".pixi/envs/default/conda-meta")
_MAPPED_PATH = re.compile(r"'(/[^']+)'")
_MAX_LINKS = 40


@dataclass
class Toolchain:
    root: Path
    folders: list[Path] = field(default_factory=list)
    """What commands may read, each by the name that programs know it by."""
    hidden: list[Path] = field(default_factory=list)
    programs: list[Path] = field(default_factory=list)
    """The folders for PATH."""
    sources: list[Path] = field(default_factory=list)
    """The folders of the project that an editable install imports from, relative to `root`."""
    aliases: dict[Path, Path] = field(default_factory=dict)
    """For each name by which an editable install reaches the project through a link, the real path."""
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return ":".join(dict.fromkeys([*map(str, self.programs), *SYSTEM_PATH]))


def find_toolchain(root: Path, extra: Sequence[Path] = ()) -> Toolchain:
    """The toolchain for the project in the real folder `root`. The `extra` folders come first on PATH."""
    found = Toolchain(root)
    for folder in extra:
        found.folders.append(folder)
        found.programs.append(folder / "bin" if (folder / "bin").is_dir() else folder)
        if (folder / "pyvenv.cfg").is_file():
            _add_installation(found, folder)
    own = sorted(root.glob("*/pyvenv.cfg"), key=lambda each: (each.parent.name != ".venv", each))
    own += [each for pattern in _CONDA_ENVIRONMENTS for each in sorted(root.glob(pattern))]
    outer = outer_folders(root)
    top = outer[-1] if outer else root
    own += [each for folder in outer for each in sorted(folder.glob("*venv/pyvenv.cfg"))]
    active = [Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.path.isabs(value := os.getenv(name, ""))]
    # Of several environments in the project, the one that the user has activated is meant.
    for prefix in (*(each for each in active if _real(each).is_relative_to(top)), *(each.parent for each in own[:1])):
        _add_environment(found, prefix)
    for name in _PROGRAMS:
        if (program := shutil.which(name)) and os.path.isabs(program):
            _add_program(found, _behind_shim(Path(program), root))
    for prefix in active:
        _add_environment(found, prefix)
    if not shutil.which("python", path=found.path):
        _add_program(found, Path(sys.executable))
    _add_user_packages(found)
    for marker in (each for pattern in _INNER_ENVIRONMENTS for each in sorted(root.glob(pattern))):
        _add_environment(found, marker.parent)
    _add_node_modules(found, outer)
    # It is one file, so the environment that it may have been installed in stays out.
    if (program := shutil.which("uv")) and (uv := _real(_behind_shim(Path(program), root))).is_file():
        found.folders.append(uv)
        found.programs.append(uv.parent)
    found.folders = list(dict.fromkeys(found.folders))
    return found


def import_folders(directory: Path) -> list[Path]:
    """The folders of a copy that hold Python packages, which must be found before any installed version of them."""
    found = []
    for name in ("src", "."):
        with suppress(OSError):
            names = os.listdir(folder := directory / name)
            shadows = sys.stdlib_module_names.intersection(each.removesuffix(".py") for each in names)
            if "__init__.py" not in names and not shadows and any(_is_importable(folder, each) for each in names):
                found.append(Path(name))
    return found


def _is_importable(folder: Path, name: str) -> bool:
    return name.endswith(".py") or (name.isidentifier() and os.path.isfile(f"{folder}/{name}/__init__.py"))


def outer_folders(root: Path) -> list[Path]:
    """The folders above `root` in its repository, the nearest first. A monorepo installs its packages there."""
    for depth, folder in enumerate((root, *root.parents)):
        if os.path.lexists(folder / ".git") and not _is_personal(folder):
            return list(root.parents[:depth])
    return []


def _add_node_modules(found: Toolchain, outer: Sequence[Path]) -> None:
    root = found.root
    shared = [each / "node_modules" for each in (root, *outer)]
    inner = [each for pattern in _NODE_MODULES for each in root.glob(pattern)]
    packages = (each for each in root.glob("[!.]*/[!.]*/package.json") if each.parents[1].name != "node_modules")
    inner += [each.with_name("node_modules") for each in packages]
    found.folders += filter(os.path.isdir, (*shared, *sorted(inner)))
    found.programs += [each / ".bin" for each in shared if os.path.isdir(each)]


def _add_environment(found: Toolchain, prefix: Path) -> None:
    _add_program(found, prefix / "bin/python")
    if os.path.isdir(prefix / "conda-meta") and not _is_personal(prefix):  # It need not have Python.
        found.variables.setdefault("CONDA_PREFIX", str(prefix))
        found.programs.append(prefix / "bin")
        _add_installation(found, prefix)


def _add_program(found: Toolchain, program: Path) -> None:
    """Adds the installation that a program belongs to, and those that its links lead through."""
    if not os.path.isfile(program):
        return
    found.programs.append(program.parent)
    for _ in range(_MAX_LINKS):
        prefix = program.parent.parent
        if program.parent.name == "bin" and os.path.isdir(prefix / "lib") and not _is_personal(prefix):
            _add_installation(found, prefix)
        elif not is_system(program):
            found.folders.append(program)
        if not program.is_symlink():
            return
        program = Path(os.path.normpath(_real(program.parent) / os.readlink(program)))
        if program.parent.parent != _real(program.parent.parent):
            _add_program(found, _real(program))


def _add_installation(found: Toolchain, prefix: Path) -> None:
    if is_system(prefix) or prefix == Path("/") or _real(prefix) / _LOGINS[0] in found.hidden:
        return
    found.hidden += [_real(prefix) / each for each in _LOGINS]
    if not found.root.is_relative_to(_real(prefix)):
        found.folders.append(prefix)
    elif (prefix / "pyvenv.cfg").exists() or _real(prefix) != found.root:
        found.folders += [prefix / each for each in _INSTALLATION if (prefix / each).exists()]
    for line in _lines(prefix / "pyvenv.cfg"):
        key, _, value = line.partition("=")
        if key.strip() == "home" and (home := Path(value.strip())).is_absolute():
            found.variables.setdefault("VIRTUAL_ENV", str(prefix))
            if not _is_personal(home.parent):
                _add_installation(found, home.parent)
    for site in prefix.glob("lib/*/site-packages"):
        _add_path_entries(found, site)


def _add_user_packages(found: Toolchain) -> None:
    """Adds what `pip install --user` has installed, which a virtual environment would not use."""
    base = Path(os.path.expanduser("~/.local"))
    if "VIRTUAL_ENV" in found.variables:
        return
    for site in base.glob("lib/python*/site-packages"):
        found.variables["PYTHONUSERBASE"] = str(base)
        records = (line.partition(",")[0] for each in site.glob("*.dist-info/RECORD") for line in _lines(each))
        scripts = (base / each.removeprefix("../../../") for each in records if each.startswith("../../../bin/"))
        found.folders += [site, *filter(Path.is_file, scripts)]
        found.programs.append(base / "bin")
        _add_path_entries(found, site)


def _add_path_entries(found: Toolchain, site: Path) -> None:
    """Follows the editable installs in a folder of packages. Of another project, only its modules are shown."""
    for path, is_package in _path_entries(site):
        if (real := _real(path)).is_relative_to(found.root) and path.name not in _SITES:
            found.aliases |= {path: real} if path != real else {}
            if (folder := real.parent if is_package else real).is_relative_to(found.root):
                found.sources.append(folder.relative_to(found.root))
        elif found.root.is_relative_to(real) or _is_personal(real) or is_system(path):
            continue
        elif is_package or path.name in _SITES or not os.path.isdir(path):
            found.folders += [each for each in (path, Path(f"{path}.py")) if os.path.exists(each)]
        else:
            with suppress(OSError):
                found.folders += [path / name for name in sorted(os.listdir(path)) if _is_importable(path, name)]


def _path_entries(site: Path) -> Iterator[tuple[Path, bool]]:
    """Each path that `site` adds for imports, and whether that is a package itself and not a folder of them."""
    for line in (line for file in sorted(site.glob("*.pth")) for line in _lines(file)):
        if line.strip() and not line.startswith(("#", "import ", "import\t")) and "\0" not in line:
            path = Path(os.path.normpath(site / line.rstrip()))
            if not path.is_relative_to(site):
                yield path, False
    for line in (line for file in sorted(site.glob("__editable__*_finder.py")) for line in _lines(file)):
        if line.startswith("MAPPING"):
            yield from ((Path(each), True) for each in _MAPPED_PATH.findall(line))


def _behind_shim(program: Path, root: Path) -> Path:
    """The program that a version manager, such as pyenv, would choose in the project's folder."""
    if program.parent.name != "shims":
        return program
    manager = program.parent.parent.name.lstrip(".")
    with suppress(OSError, subprocess.SubprocessError):
        beside = shutil.which(manager, path=program.parent.parent / "bin")
        command = [beside or manager, "which", program.name]
        asked = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
        return Path("/", os.fsdecode(asked.stdout).strip())
    return Path(os.devnull)


def _is_personal(folder: Path) -> bool:
    """Whether a folder holds more of the user's than one installation, as their home and ~/.local do."""
    home = _real(Path(os.path.expanduser("~")))
    return home.is_relative_to(real := _real(folder)) or real == _real(home / ".local")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
    except OSError:
        return []
