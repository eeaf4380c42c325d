"""How a command finds the server that owns a data directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import msgspec
import psutil
from msgspec import Struct

from callboard.isolation.disk import write_private

FILE_NAME: Final = "server.json"


class Address(Struct, frozen=True):
    """Where a server listens, its owner's token, and which process it is."""

    url: str
    token: str
    pid: int
    started_at: float

    def __repr__(self) -> str:
        return f"Address({self.url!r}, pid={self.pid})"


def find_server(data: str | os.PathLike[str]) -> Address | None:
    """None if no server runs there, so the token never goes to whatever has its port by now."""
    try:
        content = Path(data, FILE_NAME).expanduser().read_bytes()
        address = msgspec.json.decode(content, type=Address)
        process = psutil.Process(address.pid)
        same = abs(process.create_time() - address.started_at) < 2  # It moves with the clock.
        return address if same and process.status() != psutil.STATUS_ZOMBIE else None
    except (FileNotFoundError, NotADirectoryError, ValueError, psutil.Error):
        return None


@contextmanager
def announced(data: Path, url: str, token: str) -> Iterator[None]:
    address = Address(url, token, os.getpid(), psutil.Process().create_time())
    write_private(data / FILE_NAME, msgspec.json.encode(address))
    try:
        yield
    finally:
        (data / FILE_NAME).unlink(missing_ok=True)
