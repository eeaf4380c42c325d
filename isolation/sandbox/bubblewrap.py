"""The sandbox on Linux and WSL2."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from callboard.isolation.sandbox.view import SYSTEM, View

_OWN = Path("/.callboard")
_TMP = Path("/tmp")
_MAX_LINKS = 500
# With --as-pid-1, bwrap returns only once every process inside is gone. There is no --new-session
# because `Child` has made one, and staying in its group closes the gap before --die-with-parent.
_CONFINE = (
    *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--as-pid-1", "--die-with-parent"),
    *("--cap-drop", "ALL"),
)
# Starts socat, and returns once it listens or has failed.
_BRIDGE = """bridge() {
  { /.callboard/socat -d -d -t 600 "TCP4-LISTEN:$1,bind=127.0.0.1,fork,backlog=512" "$2" 2>&1 & } |
    while read -r line; do case $line in *listening*) break; esac; done
}"""


def bridge_port(ports: Iterable[int]) -> int:
    """Where the gateway listens, as seen from inside."""
    return min(set(range(18_128, 19_000)).difference(ports))


class Bubblewrap:
    name = "bubblewrap"
    own_network = True
    own_processes = True
    shows_worktree_at_source = True
    denial = re.compile(r": Read-only file system$|\[Errno 30\] |EROFS: |\(os error 30\)")

    def __init__(self, program: str, socat: str | None) -> None:
        self._program = program
        self._socat = socat

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], view: View
    ) -> tuple[list[str], dict[str, str]]:
        mounts = _plan(view)
        script = []
        if self._socat and view.gateway:
            mounts.bind(Path(self._socat), at=_OWN / "socat")
            mounts.bind(Path(str(view.gateway)), at=_OWN / "gateway")
            port = bridge_port(view.ports)
            script = [_BRIDGE, f"bridge {port} UNIX-CONNECT:{_OWN}/gateway"]
            proxy = f'proxyport={port},proxyauth=run:"$CALLBOARD_GATEWAY_TOKEN"'
            script += [f"bridge {p} PROXY:127.0.0.1:127.0.0.1:{p},{proxy}" for p in view.ports]
        # The loader's variables must not reach bwrap itself, which still runs outside.
        loader = {name: value for name, value in env.items() if name.startswith("LD_")}
        script += [f"export {shlex.quote(f'{name}={value}')}" for name, value in loader.items()]
        script.append('"$@"; exit $?')  # The shell stays, as process 1, to reap orphans.
        command = [self._program, *_CONFINE, *mounts.arguments(), "--chdir", str(view.cwd)]
        command += ["--", "/bin/sh", "-c", "\n".join(script), "sandbox", *argv]
        outer = {name: value for name, value in env.items() if name not in loader}
        return command, outer | {"TMPDIR": str(_TMP)}


class _Mounts:
    """What is at each place. Everything else does not exist, and cannot be created."""

    def __init__(self) -> None:
        self.at: dict[Path, tuple[str, ...]] = {}

    def bind(self, path: Path, *, at: Path | None = None, writable: bool = False) -> None:
        self.at[at or path] = ("--bind" if writable else "--ro-bind-try", str(path))

    def shows_host(self, path: Path) -> bool:
        """Whether the host's own `path` is visible, by the deepest mount at or above it."""
        for place in (path, *path.parents):
            if how := self.at.get(place):
                return how[1:] == (str(place),)
        return False

    def show(self, paths: Iterable[Path]) -> None:
        for path in sorted(paths):
            real = Path(os.path.realpath(path))
            if not self.shows_host(real):
                self.bind(real)
            linked = any(self.at.get(place, ("",))[0] == "--symlink" for place in path.parents)
            if not self.shows_host(path) and not linked:
                self.at[path] = ("--symlink", str(real))

    def hide(self, paths: Iterable[Path]) -> None:
        for path in sorted(paths):
            if path not in self.at and self.shows_host(path):
                if path.is_dir():
                    self.at[path] = ("--tmpfs",)
                elif path.exists():
                    self.bind(Path(os.devnull), at=path)

    def mirror(self, place: Path, folder: Path, seen_at: Path) -> None:
        """Fill `place` with links to the entries of `folder`, around what is mounted there."""
        if folder.is_symlink() or not folder.is_dir():
            return
        taken = {p.relative_to(place).parts[0] for p in self.at if place in p.parents}
        for name in sorted(os.listdir(folder))[:_MAX_LINKS]:
            if name not in taken and name != ".git":
                self.at[place / name] = ("--symlink", str(seen_at / name))
            elif name in taken and place / name not in self.at:
                self.mirror(place / name, folder / name, seen_at / name)

    def arguments(self) -> list[str]:
        places = sorted(self.at, key=lambda place: place.parts)
        words = [word for place in places for word in (*self.at[place], str(place))]
        for place in [p for p in places if self.at[p] == ("--tmpfs",)] + [Path("/")]:
            words += ["--remount-ro", str(place)]
        return words


def _plan(view: View) -> _Mounts:
    mounts, host = _Mounts(), view.host
    mounts.at |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",)}
    mounts.bind(view.tmp, at=_TMP, writable=True)
    mounts.show(path for path in map(Path, SYSTEM) if path.exists())
    mounts.at |= dict.fromkeys(view.sources, ("--tmpfs",))
    mounts.hide(host.hidden)
    mounts.show(path for path in host.toolchains if not _in_worktree(path, view.sources))
    mounts.show(path for path in (*host.mounts, *view.readable) if path not in view.sources)
    mounts.hide([*host.hidden, *(source / ".git" for source in view.sources)])
    mounts.bind(view.root, writable=not view.read_only)
    mounts.bind(view.home, writable=True)
    # An editable install names the source checkout, and must find the agent's files there.
    if view.sources:
        mounts.bind(view.root, at=_OWN / "root")
    for source, worktree in view.sources.items():
        mounts.mirror(source, worktree, _OWN / "root" / worktree.name)
    _guard_tmp(mounts, view.tmp)
    return mounts


def _in_worktree(path: Path, sources: Mapping[Path, Path]) -> bool:
    """A folder of programs that the worktree has too is taken from there."""
    return any(
        path.is_relative_to(source) and os.path.lexists(worktree / path.relative_to(source))
        for source, worktree in sources.items()
    )


def _guard_tmp(mounts: _Mounts, tmp: Path) -> None:
    """Keep bwrap from making mount points in /tmp, where the agent may have planted links."""
    for name in {place.parts[2] for place in mounts.at if _TMP in place.parents}:
        if (tmp / name).is_symlink():
            (tmp / name).unlink()
        mounts.at.setdefault(_TMP / name, ("--tmpfs",))
