"""The files under a conversation's root. Every file tool reaches the disk through here.

A path is resolved and checked first. It is then opened from the root one name at a time, following
no link, so a shell that swaps a folder for a link in between only makes the call fail.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from callboard.harness.tool import ToolError

# The names that lead from the root to a file. None of them is a link, "." or "..".
Place = tuple[str, ...]

MAX_CHANGED_FILE_BYTES: Final = 32 * 2**20
MAX_PATH_CHARS: Final = 4096
MAX_DEPTH: Final = 100

_HAS_DIR_FD: Final = os.open in os.supports_dir_fd
_FLAGS: Final = sum(
    getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY")
)
# Besides any letter case, NTFS takes these spellings for ".git", and HFS+ skips these characters.
_GIT: Final = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_INVISIBLE: Final = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class File(NamedTuple):
    """A file's content. With no `mode`, it keeps the mode of the file that it replaces."""

    data: bytes
    mode: int | None = None


class Folder(NamedTuple):
    """An open folder. Windows cannot open one, so there `fd` is None and names get a `prefix`."""

    fd: int | None
    prefix: str = ""

    @contextmanager
    def enter(self, name: str) -> Iterator["Folder"]:
        if not _HAS_DIR_FD:
            yield Folder(None, self.prefix + name + os.sep)
            return
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | _FLAGS, dir_fd=self.fd)
        try:
            yield Folder(fd)
        finally:
            os.close(fd)

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.prefix if self.fd is None else self.fd) as entries:
            return sorted(entries, key=lambda entry: entry.name)

    def stat(self, name: str) -> os.stat_result:
        return os.stat(self.prefix + name, dir_fd=self.fd, follow_symlinks=False)

    def open(self, name: str) -> tuple[int, os.stat_result]:
        """Open a regular file for reading. The caller closes the descriptor."""
        fd = os.open(self.prefix + name, os.O_RDONLY | _FLAGS, dir_fd=self.fd)
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            os.close(fd)
            _require_regular(status)
        return fd, status

    def head(self, name: str, max_bytes: int) -> bytes:
        fd, status = self.open(name)
        try:
            return os.read(fd, min(status.st_size, max_bytes))
        finally:
            os.close(fd)


class Tree:
    """Paths from a model are relative to `cwd`, and must stay under `root`."""

    def __init__(self, root: Path, cwd: Path) -> None:
        self.root = root
        self.cwd = cwd

    def locate(self, path: str) -> Place:
        if not path or "\0" in path or len(path) > MAX_PATH_CHARS:
            raise ToolError(f"A path has 1 to {MAX_PATH_CHARS} characters, and no NUL.")
        real = Path(os.path.realpath(self.cwd / path))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} leads outside this conversation's files ({self.root}).")
        place = real.relative_to(self.root).parts
        if len(place) > MAX_DEPTH:
            raise ToolError(f"A path is at most {MAX_DEPTH} folders deep.")
        return place

    def locate_for_change(self, path: str, *, removing: bool = False) -> Place:
        place = self.locate(path)
        given = self.cwd / path
        spelled = given.relative_to(self.root).parts if given.is_relative_to(self.root) else ()
        if any(_GIT.fullmatch(_INVISIBLE.sub("", name)) for name in (*place, *spelled)):
            raise ToolError(f"{path} belongs to git. Nothing in or named .git can be changed.")
        if not place or path.endswith("/"):
            raise ToolError(f"{path} names a folder, not a file.")
        if removing and given.is_symlink():
            raise ToolError(f"{path} is a symbolic link, which this tool cannot delete or move.")
        return place

    def show(self, place: Place) -> str:
        """The path by which a model can name this place."""
        return Path(os.path.relpath(self.root.joinpath(*place), self.cwd)).as_posix()

    @contextmanager
    def folder(self, place: Place) -> Iterator[Folder]:
        with ExitStack() as stack:
            folder = Folder(None)
            for name in (str(self.root), *place):
                folder = stack.enter_context(folder.enter(name))
            yield folder

    @contextmanager
    def _beside(self, place: Place) -> Iterator[tuple[Folder, str]]:
        """The folder that holds `place`, and its name there. Errors name the place."""
        try:
            with self.folder(place[:-1]) as folder:
                yield folder, place[-1] if place else "."
        except OSError as error:
            error.filename = self.show(place)
            raise

    def stat(self, place: Place) -> os.stat_result:
        with self._beside(place) as (folder, name):
            return folder.stat(name)

    def is_folder(self, place: Place) -> bool:
        return stat.S_ISDIR(self.stat(place).st_mode)

    def open(self, place: Place) -> BinaryIO:
        with self._beside(place) as (folder, name):
            _require_regular(folder.stat(name))  # Merely opening a device or a pipe has effects.
            return open(folder.open(name)[0], "rb")

    def load(self, place: Place) -> File:
        with self.open(place) as stream:
            status = os.fstat(stream.fileno())
            if status.st_size > MAX_CHANGED_FILE_BYTES:
                raise ToolError(
                    f"{self.show(place)} has {status.st_size:,} bytes; "
                    f"this tool changes files of up to {MAX_CHANGED_FILE_BYTES:,}."
                )
            return File(stream.read(status.st_size), stat.S_IMODE(status.st_mode))

    def commit(
        self, files: Mapping[Place, File | None], before: Mapping[Place, File | None] = {}
    ) -> None:
        """Write these files, and delete those that are None: all of them, or none.

        All that needs disk space comes first, and then each file changes in one step. If such a
        step fails, the files already changed get back their content from `before`.
        """
        with ExitStack() as undo:
            drafts = {p: self._draft(p, file, undo) for p, file in files.items() if file}
            for place in sorted(files, key=lambda place: place not in drafts):
                if place in drafts:
                    with self._beside(place) as (folder, name):
                        source, target = folder.prefix + drafts[place], folder.prefix + name
                        os.replace(source, target, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                else:
                    self._remove(place)
                if place in before:
                    undo.callback(self.commit, {place: before[place]})
            undo.pop_all()

    def _draft(self, place: Place, file: File, undo: ExitStack) -> str:
        """Write `file` under a temporary name beside `place`, and return that name."""
        for depth in range(1, len(place)):
            with suppress(FileExistsError), self._beside(place[:depth]) as (folder, name):
                os.mkdir(folder.prefix + name, dir_fd=folder.fd)
                undo.callback(self._discard, place[:depth])
        draft = f".callboard-{os.urandom(8).hex()}.tmp"
        with self._beside(place) as (folder, name):
            mode = file.mode
            with suppress(FileNotFoundError):
                _require_regular(status := folder.stat(name))
                mode = stat.S_IMODE(status.st_mode) if mode is None else mode
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS
            fd = os.open(
                folder.prefix + draft, flags, 0o666 if mode is None else mode, dir_fd=folder.fd
            )
            undo.callback(self._discard, (*place[:-1], draft))
            with open(fd, "wb") as stream:
                stream.write(file.data)
                stream.flush()
                if mode is not None and os.chmod in os.supports_fd:
                    os.chmod(fd, mode)  # The umask may have narrowed it.
                os.fsync(fd)
        return draft

    def _remove(self, place: Place) -> None:
        with self._beside(place) as (folder, name):
            remove = os.rmdir if stat.S_ISDIR(folder.stat(name).st_mode) else os.unlink
            remove(folder.prefix + name, dir_fd=folder.fd)

    def _discard(self, place: Place) -> None:
        with suppress(OSError):
            self._remove(place)


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket, device or link"
        raise OSError(0, f"Is {kind}, not a regular file")
