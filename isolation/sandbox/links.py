"""The folder of links that stands where a source checkout would be, and leads to its worktree.

It is kept between commands and only brought up to date: bwrap would make every link each time.

The worktree is not mounted there. bwrap follows links on the host, and a running command could swap
the worktree for one; nor could bwrap make mount points in it, as for the checkout's environment.
"""

import hashlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Final

MAX_LINKS: Final = 10_000
FOLDER: Final = "folder"
FILE: Final = "file"

_updating: Final = threading.Lock()


def link_folder(store: Path, worktree: str, seen_at: str, fixed: Mapping[str, str]) -> str:
    """A folder in `store` that links to the entries of `worktree`, which is mounted at `seen_at`.

    The links go around the paths in `fixed`. Each of those is an empty `FOLDER` or `FILE` to
    mount something on, or else a link to the absolute path that is given.
    """
    # With other fixed paths it is another folder, so no mount point is ever behind a link.
    kind = repr((seen_at, sorted(fixed.items()))).encode()
    folder = f"{store}/links/{hashlib.sha256(kind).hexdigest()[:24]}"
    with _updating:
        _update(folder, worktree, seen_at, fixed)
    return folder


def _update(folder: str, worktree: str | None, seen_at: str, fixed: Mapping[str, str]) -> None:
    if worktree is None or os.path.islink(worktree) or not os.access(f"{worktree}/", os.R_OK):
        worktree, names = None, []
    else:
        names = [name for name in sorted(os.listdir(worktree))[:MAX_LINKS] if name != ".git"]
    below: dict[str, dict[str, str]] = {}
    for path, what in fixed.items():
        name, _, rest = path.partition("/")
        below.setdefault(name, {})[rest] = what
    os.makedirs(folder, exist_ok=True)
    present, wanted = set(os.listdir(folder)), {*names, *below}
    for name in present - wanted:
        os.unlink(f"{folder}/{name}")
    for name in wanted - present:
        what = below[name].get("", FOLDER) if name in below else f"{seen_at}/{name}"
        if what == FOLDER:
            os.mkdir(f"{folder}/{name}")
        elif what == FILE:
            Path(folder, name).touch()
        else:
            os.symlink(what, f"{folder}/{name}")
    for name, deeper in below.items():
        if "" not in deeper:
            inner = None if worktree is None else f"{worktree}/{name}"
            _update(f"{folder}/{name}", inner, f"{seen_at}/{name}", deeper)
