"""A git repository that agents work on, and what its tests need."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec import Struct, structs

from callboard.domain.errors import InvalidInput

REPO_NAME = re.compile(r"\w[\w.+-]{0,59}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Repo(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A source checkout. Each conversation works in a private worktree of it, called `name`.

    The worktree starts at the checkout's `HEAD`, at `ref`, or at the head of pull request `pr`.
    `copy` names ignored paths to bring along, and `setup` is a shell command that runs once.
    Inside the sandbox, `mounts` are readable and the host's loopback `ports` are reachable.
    `remote` replaces the checkout's `origin` as the target of fetches and pushes.
    """

    path: str
    name: str | None = None
    ref: str | None = None
    pr: int | None = None
    remote: str | None = None
    setup: str | None = None
    setup_timeout_s: float = 1800
    copy: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    mounts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        structs.force_setattr(self, "path", os.fspath(self.path))
        for field in ("copy", "mounts", "ports"):
            value = getattr(self, field)
            if not isinstance(value, list | tuple):
                raise InvalidInput(f"A repo's {field} is a list, not {value!r}.")
            items = value if field == "ports" else map(os.fspath, value)
            structs.force_setattr(self, field, tuple(items))
        if problem := self._problem():
            raise InvalidInput(f"Repo {self.path!r}: {problem}.")

    def _problem(self) -> str | None:
        if not self.path or "\0" in self.path:
            return "that is not a path"
        if self.name is not None and not REPO_NAME.fullmatch(self.name):
            return f"the name {self.name!r} must be 1 to 60 letters, digits or '_.+-'"
        if self.ref is not None and self.pr is not None:
            return "give either ref or pr, not both"
        if self.ref is not None and not re.fullmatch(r"[^-\s\0][^\s\0]*", self.ref):
            return f"{self.ref!r} is not a branch, tag or commit"
        if self.pr is not None and (type(self.pr) is not int or self.pr < 1):
            return f"pr is the number of a pull request, not {self.pr!r}"
        if self.remote and re.match(r"https?://[^/]*@", self.remote, re.IGNORECASE):
            return "remote must not hold a user or password; set up a forge token instead"
        if not self.setup_timeout_s > 0:
            return "setup_timeout_s must be above 0"
        for path in map(PurePosixPath, self.copy):
            if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
                return f"copy takes paths inside the repo and outside .git, not {str(path)!r}"
        for name, value in self.env.items():
            if not _VARIABLE.fullmatch(name) or not isinstance(value, str) or "\0" in value:
                return f"env needs variable names with text values, and {name!r} is not one"
        for port in self.ports:
            if type(port) is not int or not 0 < port < 65536:
                return f"{port!r} is not a port"
        return None
