"""The model credentials that a data directory keeps, in a file that only its owner can read."""

import fcntl
import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from callboard.domain.errors import InvalidInput, StoreError
from callboard.isolation.disk import read_if_there, write_private

Secret = Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]


class _Stored(Struct, frozen=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return []


class ApiKey(_Stored, frozen=True, tag="apiKey"):
    key: Secret


class OAuthToken(_Stored, frozen=True, kw_only=True, tag="oauth"):
    """`expires_at` is Unix time. Before then, `refresh_token` is traded in at `token_url`."""

    access_token: Secret
    refresh_token: Secret
    expires_at: float
    token_url: str
    client_id: str


Entry = ApiKey | OAuthToken


class CredentialStore:
    """One entry per provider. Other processes may change it while a runtime is open."""

    def __init__(self, data_dir: Path | str) -> None:
        self.path = Path(data_dir, "credentials.json")

    def version(self) -> tuple[int, int] | None:
        """A value that changes with each write. Also mends a mode that lets others read."""
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        if found.st_mode & 0o077:
            self.path.chmod(0o600)
        return found.st_ino, found.st_mtime_ns

    def load(self) -> dict[str, Entry]:
        text = read_if_there(self.path).decode("utf-8-sig", "replace").strip()
        try:
            return msgspec.json.decode(text or "{}", type=dict[str, Entry])
        except msgspec.DecodeError as error:
            raise StoreError(f"{self.path} is not a credential store: {error}") from None

    def put(self, provider: str, entry: Entry | None, *, replacing: Entry | None = None) -> None:
        """Store an entry, or remove it with None. With `replacing`, only if that is still there."""
        try:
            msgspec.convert(msgspec.to_builtins(entry), Entry | None)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"A key or token is visible ASCII, no spaces: {error}") from None
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(self.path.with_suffix(".lock"), os.O_CREAT, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            entries = self.load()
            if replacing is not None and entries.get(provider) != replacing:
                return
            entries.pop(provider, None)
            entries |= {provider: entry} if entry else {}
            write_private(self.path, msgspec.json.format(msgspec.json.encode(entries)))
