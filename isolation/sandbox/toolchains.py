"""The folders outside the system's that the programs on PATH need."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from callboard.isolation.disk import read_if_there, search_path
from callboard.isolation.environment import CERTIFICATE_VARIABLES, TOOLCHAIN_HOMES

_INSTALLERS = (
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx",
    ".local/pipx",
)


def toolchains_in_use(env: Mapping[str, str], home: Path) -> Iterator[Path]:
    on_path = list(map(Path, search_path(env)))
    managers = {name: Path(env.get(name) or home / at) for name, at in TOOLCHAIN_HOMES.items()}
    stores = [*managers.values(), *(home / name for name in _INSTALLERS)]
    stores = [store for store in (*stores, *map(Path.resolve, stores)) if os.path.isdir(store)]

    def is_managed(folder: Path) -> bool:
        return any(folder.is_relative_to(store) for store in stores)

    # These choose among all the versions that they keep, each time that a program starts.
    for manager in managers.values():
        if manager / "shims" in on_path or manager / "bin" in on_path:
            yield manager
    if any(os.path.exists(folder / "rustup") for folder in on_path):
        yield managers["RUSTUP_HOME"]
    linked = {target for folder in on_path for target in _linked_from(folder)} if stores else ()
    pythons = Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin")
    for programs in (*on_path, *pythons, *sorted(filter(is_managed, linked))):
        for folder in _installation(programs):
            yield folder.parent if folder.name == "bin" and is_managed(folder) else folder
    for name in ("JAVA_HOME", "GOROOT", *CERTIFICATE_VARIABLES):
        if env.get(name):
            yield Path(env[name])


def _linked_from(programs: Path) -> Iterator[Path]:
    """The folders that its links lead to, first and in the end."""
    with suppress(OSError):
        for entry in list(os.scandir(programs)):
            if entry.is_symlink():
                first = os.path.normpath(os.path.join(programs, os.readlink(entry)))
                yield Path(os.path.dirname(first))
                yield Path(os.path.dirname(os.path.realpath(entry)))


def _installation(programs: Path) -> Iterator[Path]:
    """A folder of programs, and what they need beside it."""
    prefix = programs.parent
    if os.path.isfile(prefix / "pyvenv.cfg"):
        yield prefix
        settings = os.fsdecode(read_if_there(prefix / "pyvenv.cfg"))
        if base := re.search(r"^home *= *(/.+?)\s*$", settings, re.MULTILINE):
            programs, prefix = Path(base[1]), Path(base[1]).parent
    if os.path.isdir(prefix / "conda-meta"):
        yield prefix
    yield programs
    if programs.name == "bin":
        yield from (prefix / name for name in ("lib", "lib64", "libexec", "include"))
