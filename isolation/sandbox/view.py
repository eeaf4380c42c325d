"""What a confined process may see, whichever backend enforces it.

It is an allow-list: the system's programs, the toolchains on PATH, and what the user mounts.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from callboard.isolation.disk import read_if_there, search_path
from callboard.isolation.environment import CERTIFICATE_VARIABLES, TOOLCHAIN_HOMES
from callboard.isolation.settings import IsolationSettings

SYSTEM = (
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/snap",
)
_INSTALLED_UNDER_HOME = (
    *(".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/pipx", ".local/pipx"),
)
# These matter only where they lie inside something that is visible.
_KEYS_UNDER_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config", ".claude", ".codex"),
    *(".netrc", ".git-credentials", ".gitconfig", ".npmrc", ".pypirc", ".claude.json"),
    *(".cargo/credentials.toml", ".local/share/keyrings", ".cache/huggingface/token"),
)
_SYSTEM_KEYS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/environment"),
    *("/etc/ssh", "/etc/ssl/private", "/etc/letsencrypt", "/etc/kubernetes", "/etc/secrets"),
)


class HostView(Struct, frozen=True):
    """The part that all runs share. `toolchains` were found; `mounts` were asked for."""

    toolchains: tuple[Path, ...]
    mounts: tuple[Path, ...]
    hidden: tuple[Path, ...]


class View(Struct, frozen=True, kw_only=True):
    """One launch. Where paths nest, the deepest decides.

    `sources` maps each source checkout to its worktree under `root`. `gateway` is a Unix socket
    or a loopback port, as the backend asks, and `ports` are the host's that may be reached.
    """

    host: HostView
    root: Path
    cwd: Path
    home: Path
    tmp: Path
    read_only: bool
    readable: tuple[Path, ...] = ()
    sources: Mapping[Path, Path] = {}
    gateway: Path | int | None = None
    ports: tuple[int, ...] = ()


class Sandbox(Protocol):
    """A backend. With `own_network`, children reach the gateway through a Unix socket."""

    name: str
    own_network: bool
    own_processes: bool
    shows_worktree_at_source: bool
    denial: re.Pattern[str]

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], view: View
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment that run `argv` confined. May read the disk."""


def survey_host(env: Mapping[str, str], settings: IsolationSettings, data_dir: Path) -> HostView:
    home = Path(env.get("HOME") or os.path.expanduser("~")).resolve()
    data_dir = data_dir.resolve()
    toolchains = [
        path
        for path in dict.fromkeys(Path(os.path.abspath(p)) for p in _toolchains(env, home))
        if os.path.exists(path)
        and not home.is_relative_to(real := path.resolve())
        and not real.is_relative_to(data_dir)
        and real not in (Path("/tmp"), Path("/run"), Path("/var"))
    ]
    hidden = [data_dir, Path(".env"), *map(Path, _SYSTEM_KEYS)]
    hidden += [home / name for name in _KEYS_UNDER_HOME]
    if len(home.parts) > 2 and str(home) not in search_path(env):  # Some daemons live in /usr/sbin.
        hidden.append(home)
    if settings.github_app:
        hidden.append(Path(settings.github_app.private_key_path).expanduser())
    return HostView(
        tuple(toolchains),
        tuple(Path(mount).expanduser().absolute() for mount in settings.mounts),
        tuple(path.resolve() for path in hidden if os.path.exists(path)),
    )


def _toolchains(env: Mapping[str, str], home: Path) -> Iterator[Path]:
    for folder in map(Path, search_path(env)):
        yield from _installation(folder)
    yield from _installation(Path(sys.prefix, "bin"))
    yield from _installation(Path(sys.base_prefix, "bin"))
    for name, default in TOOLCHAIN_HOMES.items():
        yield Path(env.get(name) or home / default)
    for name in ("JAVA_HOME", "GOROOT", *CERTIFICATE_VARIABLES):
        if env.get(name):
            yield Path(env[name])
    yield from (home / name for name in _INSTALLED_UNDER_HOME)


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
