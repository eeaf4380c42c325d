"""The git commands that the runtime itself runs. None of them runs a hook."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio

from callboard.domain.errors import IsolationError
from callboard.domain.text import clip
from callboard.isolation.child import Child, Pipe
from callboard.isolation.disk import search_path
from callboard.isolation.tasks import task_group

# A worktree's origin has this scheme, which each command's environment maps to its gateway.
REMOTE_SCHEME = "callboard://"
_TIME_LIMIT_S = 1800
_MAX_OUTPUT_BYTES = 2**29
_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_USER_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "SUDO_UID")


class GitFailed(IsolationError):
    """A git command ended with an error."""

    def __init__(self, command: str, cwd: Path, errors: bytes) -> None:
        said = " ".join(errors.decode(errors="replace").split())
        super().__init__(f"git {command} failed in {cwd}: {clip(said, 1000)}")
        self.silent = "fatal:" not in said


def config_variables(config: Mapping[str, str]) -> dict[str, str]:
    """Settings as environment variables, which outrank every file and stay out of `ps`."""
    env = {"GIT_CONFIG_COUNT": str(len(config))}
    for index, (key, value) in enumerate(config.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


class Git:
    """Git in one directory, without the user's configuration and without any transport."""

    def __init__(self, host_env: Mapping[str, str], cwd: Path, **variables: str) -> None:
        self._cwd = cwd
        self._env = {
            "PATH": os.pathsep.join(search_path(host_env)),
            "LC_ALL": "C",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_SYSTEM": os.devnull,
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_TERMINAL_PROMPT": "0",
            # Else glibc gives zlib's buffers back after each object: half the time of packing.
            "MALLOC_TOP_PAD_": str(4 * 2**20),
            **variables,
        }

    @classmethod
    def as_user(cls, host_env: Mapping[str, str], cwd: Path, **variables: str) -> "Git":
        """Git in the user's own repo, where their ignore rules and trusted folders apply."""
        git = cls(host_env, cwd, **variables)
        del git._env["GIT_CONFIG_GLOBAL"], git._env["GIT_CONFIG_SYSTEM"]
        git._env |= {name: host_env[name] for name in _USER_VARIABLES if name in host_env}
        return git

    async def __call__(
        self, *arguments: str, stdin: str = "", config: Mapping[str, str] = {}
    ) -> str:
        """What the command printed, less the last newline. File names survive as in `os`."""
        env = self._env | config_variables({**_CONFIG, **config})
        output, errors = bytearray(), bytearray()
        with anyio.move_on_after(_TIME_LIMIT_S):
            child = Child(["git", *arguments], env=env, cwd=self._cwd, interactive=True)
            async with child, task_group() as tasks:
                tasks.start_soon(_collect, child.stdout, output)
                tasks.start_soon(_collect, child.stderr, errors)
                with suppress(BrokenPipeError):
                    await child.stdin.send(os.fsencode(stdin))
                child.stdin.close()
                code = await child.wait()
            if code == 0:
                return os.fsdecode(bytes(output)).removesuffix("\n")
            raise GitFailed(arguments[0], self._cwd, bytes(errors))
        raise IsolationError(f"git {arguments[0]} took over {_TIME_LIMIT_S} s in {self._cwd}.")

    async def maybe(self, *arguments: str) -> str:
        """For questions that git answers with a silent error when the answer is "none"."""
        try:
            return await self(*arguments)
        except GitFailed as failure:
            if failure.silent:
                return ""
            raise

    async def commit_of(self, name: str) -> str:
        """The commit that `name` stands for, or ""."""
        return await self.maybe("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    async def refs(self) -> dict[str, str]:
        """The object of each ref, and of `HEAD`."""
        return parse_refs(await self.maybe("show-ref", "--head"))


def parse_refs(listing: str) -> dict[str, str]:
    """Read the lines of `show-ref`, which are also those of a plain `packed-refs` file."""
    pairs = (line.partition(" ") for line in listing.split("\n") if line)
    return {name: object_id for object_id, _, name in pairs}


def create_repository(
    folder: Path, *, head: str, object_format: str, bare: bool, borrows: tuple[Path, ...] = ()
) -> None:
    """Lay out an empty git directory, as gitrepository-layout(5) describes it.

    `borrows` are object folders that it may read from.
    """
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    modern = object_format != "sha1"
    config = f"[core]\n\trepositoryformatversion = {modern:d}\n\tbare = {str(bare).lower()}\n"
    (folder / "description").touch()
    if (folder / "DESCRIPTION").exists():  # As on macOS, by default.
        config += "\tignorecase = true\n\tprecomposeunicode = true\n"
    if modern:
        config += f"[extensions]\n\tobjectformat = {object_format}\n"
    (folder / "config").write_text(config)
    (folder / "objects/info/alternates").write_bytes(alternates(folder, borrows))
    (folder / "HEAD").write_text(f"ref: refs/heads/{head}\n")


def alternates(git_dir: Path, borrows: tuple[Path, ...]) -> bytes:
    """The content of an `alternates` file. It is relative, so the data directory can be moved."""
    lines = (os.path.relpath(path, git_dir / "objects") + "\n" for path in borrows)
    return os.fsencode("".join(lines))


def pack_refs(refs: Mapping[str, str]) -> bytes:
    """The content of a `packed-refs` file."""
    return os.fsencode("".join(f"{refs[name]} {name}\n" for name in sorted(refs)))


async def _collect(pipe: Pipe, into: bytearray) -> None:
    while chunk := await pipe.receive():
        into += chunk
        if len(into) > _MAX_OUTPUT_BYTES:
            raise IsolationError(f"git printed more than {_MAX_OUTPUT_BYTES:,} bytes.")
