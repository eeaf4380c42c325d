"""How files get into a worktree, and the choice that a data directory keeps."""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.isolation.disk import read_if_there, write_private
from callboard.isolation.settings import Backend

_FILE = "worktree-backend"
_FICLONE = 0x40049409
WAY_OUT = 'Use a volume that can (XFS, btrfs, APFS) for both, or set worktrees = "git".'


def reflink(source: str | Path, target: str | Path) -> None:
    """Make a new file that shares the blocks of `source` until either is written."""
    if sys.platform == "darwin":
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        if libc.clonefile(os.fsencode(source), os.fsencode(target), 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(source))
    else:
        with open(source, "rb") as original, open(target, "xb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
        shutil.copystat(source, target)


def can_reflink(folder: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".probe-") as scratch:
        Path(scratch, "original").write_bytes(b"probe")
        try:
            reflink(f"{scratch}/original", f"{scratch}/clone")
        except OSError:
            return False
        return True


def stored_backend(data_dir: Path) -> Backend | None:
    match read_if_there(data_dir / _FILE).strip():
        case b"cow":
            return "cow"
        case b"git":
            return "git"
        case b"":
            return None
    raise IsolationError(f"{data_dir / _FILE} should hold the word cow or git.")


def choose_backend(data_dir: Path, asked: Backend | None) -> Backend:
    """The backend that was asked for, else the stored one, else the best. It is then stored."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if asked == "cow" and not can_reflink(data_dir):
        raise InvalidInput(f'worktrees is "cow", but {data_dir} cannot reflink. {WAY_OUT}')
    stored = stored_backend(data_dir)
    backend = asked or stored or ("cow" if can_reflink(data_dir) else "git")
    if backend != stored:
        write_private(data_dir / _FILE, f"{backend}\n".encode())
    return backend


def check_cow(source: Path, folder: Path) -> None:
    """Raise unless files of `source` can be reflinked into `folder`."""
    if not can_reflink(folder):
        raise IsolationError(f"The worktree backend is cow, but {folder} cannot reflink. {WAY_OUT}")
    # Device numbers would not do: they differ between the subvolumes of one btrfs volume.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".probe-") as scratch:
        try:
            reflink(source / "HEAD", f"{scratch}/clone")
        except OSError as error:
            raise IsolationError(
                f"The worktree backend is cow, but {source} is on another volume than the data "
                f"directory, so it cannot reflink ({error.strerror}). {WAY_OUT}"
            ) from error
