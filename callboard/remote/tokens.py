"""Who a token stands for, and where a server keeps its tokens."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any, Final, Literal, get_args

import msgspec
from anyio import to_thread
from msgspec import Struct

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.conversation import draft
from callboard.domain.errors import InvalidInput, StoreError
from callboard.domain.limits import check_name, check_range
from callboard.isolation.disk import write_private
from callboard.remote.errors import Unauthorized

ScopedRole = Literal["viewer", "member", "operator"]
Role = Literal["viewer", "member", "operator", "owner"]
ROLES: Final[tuple[Role, ...]] = get_args(Role)

DAY_S: Final = 86_400
CODE_LIFE_S: Final = 600
SESSION_LIFE_S: Final = DAY_S / 2


class Grant(Struct, frozen=True):
    """What a token may do. An owner reaches every workspace, and any other role only its own."""

    role: Role
    user: str | None = None
    workspace: str = DEFAULT_WORKSPACE
    metadata: dict[str, Any] = {}
    expires_at: datetime | None = None

    def reaches(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


OWNER: Final = Grant("owner")


class Keyring:
    """The owner's token is in the file `token`. Of each other token, only a hash is kept."""

    def __init__(self, data: Path, owner_token: str | None = None) -> None:
        self._folder = data / "tokens"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.owner_file = data / "token"
        if owner_token is None:
            if not self.owner_file.exists():
                write_private(self.owner_file, f"{_new_token()}\n".encode())
            owner_token = self.owner_file.read_text("utf-8-sig", "replace")
        self.owner_token = check_token(owner_token)
        if len(self.owner_token) < 20:
            raise InvalidInput("The owner's token must have at least 20 characters.")
        self._owner_hash = _hash(self.owner_token)

    def grant(self, token: str) -> Grant:
        hashed = _hash(token)
        if secrets.compare_digest(hashed, self._owner_hash):
            return OWNER
        if (grant := _read(self._folder / hashed)) is None:
            raise Unauthorized("The token is unknown, revoked or expired.")
        return grant

    def issue(self, grant: Grant, life_s: float, suffix: str = "") -> str:
        token = _new_token()
        expiry = datetime.now(UTC) + timedelta(seconds=life_s)
        content = msgspec.json.encode(msgspec.structs.replace(grant, expires_at=expiry))
        try:
            write_private(self._folder / f"{_hash(token)}{suffix}", content)
        except OSError as error:
            raise StoreError(f"Cannot store the token: {error}.") from error
        return token

    def sign_in_code(self) -> str:
        """Safe to put in a link: it is no token, and buys one only once."""
        return self.issue(OWNER, CODE_LIFE_S, ".code")

    def redeem(self, code: str) -> str:
        path = self._folder / f"{_hash(code)}.code"
        if (grant := _read(path)) is None:
            raise Unauthorized("The sign-in link is used or expired. Sign in with a token.")
        path.unlink()
        return self.issue(grant, SESSION_LIFE_S)

    def sweep(self, revoked: tuple[str, str] | None = None) -> int:
        """Delete what has expired, and count and delete the tokens of this workspace and user."""
        count = 0
        for path in self._folder.iterdir():
            if (grant := _read(path)) is not None and (grant.workspace, grant.user) == revoked:
                path.unlink(missing_ok=True)
                count += 1
        return count


class Tokens:
    """The tokens of a server, as the holder of one of them sees them."""

    def __init__(self, keyring: Keyring, grant: Grant = OWNER) -> None:
        self._keyring = keyring
        self._grant = grant

    async def whoami(self) -> Grant:
        """What the caller's token may do."""
        return self._grant

    async def issue(
        self,
        user: str,
        *,
        workspace: str = DEFAULT_WORKSPACE,
        role: ScopedRole = "member",
        metadata: Mapping[str, Any] | None = None,
        days: float = 30,
    ) -> str:
        """Make a token for one user in one workspace. Its messages all carry `metadata`."""
        check_name("user's name", user)
        check_name("workspace's name", workspace)
        check_range("days", days, 0, 3650)
        if role not in get_args(ScopedRole):
            raise InvalidInput(f"The role is viewer, member or operator, not {role!r:.40}.")
        grant = Grant(role, user, workspace, draft(user, metadata=metadata).metadata)
        return await to_thread.run_sync(self._keyring.issue, grant, days * DAY_S)

    async def revoke(self, user: str, *, workspace: str = DEFAULT_WORKSPACE) -> int:
        """End all of a user's tokens in a workspace, and their streams. Return how many."""
        return await to_thread.run_sync(self._keyring.sweep, (workspace, user))


def check_token(token: str) -> str:
    token = token.strip()
    if not token or not token.isascii() or not token.isprintable():
        raise InvalidInput("A token is one line of ASCII text.")
    return token


def _new_token() -> str:
    return f"cb_{secrets.token_urlsafe(32)}"


def _hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _read(path: Path) -> Grant | None:
    try:
        grant = msgspec.json.decode(path.read_bytes(), type=Grant)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    if grant.expires_at is not None and grant.expires_at <= datetime.now(UTC):
        path.unlink(missing_ok=True)
        return None
    return grant
