"""What a confined process may see, whichever backend enforces it.

It is an allow-list: the system's programs, the toolchains on PATH, and what the user mounts.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from callboard.isolation.disk import search_path
from callboard.isolation.sandbox.tool_settings import SYSTEM_PLACES, stand_ins
from callboard.isolation.sandbox.toolchains import toolchains_in_use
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
    """The part that all runs share. `toolchains` were found; `mounts` were asked for.

    `stand_ins` maps files that hold credentials to what is shown in their place.
    """

    toolchains: tuple[Path, ...]
    mounts: tuple[Path, ...]
    hidden: tuple[Path, ...]
    stand_ins: Mapping[Path, Path] = {}


class View(Struct, frozen=True, kw_only=True):
    """One launch. Where paths nest, the deepest decides.

    `sources` maps each source checkout to its worktree under `root`. `gateway` is a Unix socket
    or a loopback port, as the backend asks, and `ports` are the host's that may be reached.
    The backend may keep things in `state`, which is not shown.
    """

    host: HostView
    root: Path
    cwd: Path
    home: Path
    tmp: Path
    state: Path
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
        for path in dict.fromkeys(Path(os.path.abspath(p)) for p in toolchains_in_use(env, home))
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
    used = [path.resolve() for path in toolchains]
    private = [path for path in used if not any(map(path.is_relative_to, SYSTEM))]
    for prefix in (path for path in private if os.path.isdir(path / "conda-meta")):
        hidden.append(prefix / "pkgs")
        others = prefix.glob("envs/*")
        hidden += [each for each in others if not any(p.is_relative_to(each) for p in used)]
    system = [*map(Path, SYSTEM_PLACES), *(path for path in used if path not in private)]
    system = [path for path in system if not str(path).startswith(("/usr/lib", "/lib"))]
    return HostView(
        tuple(toolchains),
        tuple(Path(mount).expanduser().absolute() for mount in settings.mounts),
        tuple(path.resolve() for path in hidden if os.path.exists(path)),
        stand_ins(private, system, data_dir / "sandbox-settings"),
    )
