"""The file system that bubblewrap builds for a view.

It is planned for every command, so paths are plain strings: `pathlib` would cost milliseconds.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from callboard.isolation.sandbox.links import FILE, FOLDER, link_folder
from callboard.isolation.sandbox.view import SYSTEM, View

OWN = "/.callboard"
_EMPTY = ("--tmpfs",)

Resolve = Callable[[str], str]


class Mounts:
    """What is at each place. Everything else does not exist, and cannot be created."""

    def __init__(self) -> None:
        self.at: dict[str, tuple[str, ...]] = {"/proc": ("--proc",), "/dev": ("--dev",)}

    def bind(self, path: str, *, at: str | None = None, writable: bool = False) -> None:
        self.at[at or path] = ("--bind" if writable else "--ro-bind-try", path)

    def _deciding(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The deepest mount at or above `path`."""
        while path and path not in self.at:
            path = path.rpartition("/")[0]
        return path, self.at.get(path, _EMPTY)

    def _shows_host(self, path: str) -> bool:
        place, how = self._deciding(path)
        return how[1:] == (place,)

    def show(self, paths: Iterable[Path | str], resolve: Resolve = os.path.realpath) -> None:
        real = {path: resolve(path) for path in map(str, paths)}
        for target in sorted(real.values()):
            if not self._shows_host(target):
                self.bind(target)
        for path in sorted(real):
            if not self._shows_host(path) and self._deciding(path)[1][0] != "--symlink":
                self.at[path] = ("--symlink", real[path])

    def reach(self, program: str) -> str:
        """Where the host's program is inside. It is mounted only if it has to be."""
        if self._deciding(program)[0] == "/usr":
            return program
        self.bind(program, at=(place := f"{OWN}/{os.path.basename(program)}"))
        return place

    def hide(self, paths: Iterable[Path | str]) -> None:
        for path in sorted(map(str, paths)):
            if path not in self.at and self._shows_host(path):
                if os.path.isdir(path):
                    self.at[path] = _EMPTY
                elif os.access(path, os.R_OK):
                    self.bind(os.devnull, at=path)

    def replace(self, path: str, stand_in: str) -> None:
        if self._shows_host(path) and os.path.exists(path):
            self.at[path] = ("--ro-bind", stand_in)

    def link_entries(self, place: str, worktree: str, seen_at: str, store: Path) -> None:
        """Fill `place` with links to the entries of `worktree`, around what is mounted there."""
        fixed = {}
        for path, (how, *origin) in list(self.at.items()):
            if path.startswith(f"{place}/") and self._deciding(os.path.dirname(path))[0] == place:
                inside = path[len(place) + 1 :]
                if how == "--symlink":
                    fixed[inside] = self.at.pop(path)[1]
                elif not origin or os.path.isdir(origin[0]):
                    fixed[inside] = FOLDER
                elif os.path.exists(origin[0]):
                    fixed[inside] = FILE
                else:
                    del self.at[path]
        self.at[place] = ("--ro-bind", link_folder(store, worktree, seen_at, fixed))

    def names_under(self, place: str) -> set[str]:
        start = f"{place}/"
        return {p[len(start) :].partition("/")[0] for p in self.at if p.startswith(start)}

    def arguments(self) -> list[str]:
        places = sorted(self.at)  # A folder sorts before all that is in it.
        words = [word for place in places for word in (*self.at[place], place)]
        for place in [place for place in places if self.at[place] == _EMPTY] + ["/"]:
            words += ["--remount-ro", place]
        return words


def plan_mounts(view: View, remembered: Resolve) -> Mounts:
    """`remembered` resolves the paths of the system and the toolchains, which are surveyed once."""
    mounts, host = Mounts(), view.host
    sources = {str(source): str(worktree) for source, worktree in view.sources.items()}
    mounts.bind(str(view.tmp), at="/tmp", writable=True)
    # Root needs no capability to write the kernel's settings, and some of them name programs.
    mounts.bind("/proc/sys")
    mounts.show(filter(os.path.exists, SYSTEM), remembered)
    mounts.at |= dict.fromkeys(sources, _EMPTY)
    mounts.hide(host.hidden)
    mounts.show((p for p in host.toolchains if not _in_worktree(str(p), sources)), remembered)
    mounts.show(path for path in (*host.mounts, *view.readable) if str(path) not in sources)
    mounts.hide([*host.hidden, *(f"{source}/.git" for source in sources)])
    for path, stand_in in host.stand_ins.items():
        if path not in host.mounts and path not in view.readable:
            mounts.replace(str(path), str(stand_in))
    mounts.bind(str(view.root), writable=not view.read_only)
    mounts.bind(str(view.home), writable=True)
    # Keep bwrap from making mount points deep in /tmp, where the agent may have planted links.
    for name in mounts.names_under("/tmp"):
        if (view.tmp / name).is_symlink():
            (view.tmp / name).unlink()
        mounts.at.setdefault(f"/tmp/{name}", _EMPTY)
    # An editable install names the source checkout, and must find the agent's files there.
    if sources:
        mounts.bind(str(view.root), at=f"{OWN}/root")
    for source, worktree in sources.items():
        seen_at = f"{OWN}/root/{os.path.basename(worktree)}"
        mounts.link_entries(source, worktree, seen_at, view.state)
    return mounts


def _in_worktree(path: str, sources: Mapping[str, str]) -> bool:
    """A folder of programs that the worktree has too is taken from there.

    A link is no such folder: it may well lead to the checkout's.
    """
    inside = (source for source in sources if f"{path}/".startswith(f"{source}/"))
    twins = (sources[source] + path[len(source) :] for source in inside)
    return any(os.path.lexists(twin) and os.path.realpath(twin) == twin for twin in twins)
