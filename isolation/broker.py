"""Forge tokens for one run. They stay in the runtime; the run's children never see them."""

import base64
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec
from msgspec import Struct

from callboard.domain.errors import IsolationError
from callboard.isolation.settings import GitHubApp

if TYPE_CHECKING:
    from callboard.isolation.site import Site

PAT_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_RENEW_BEFORE_S = 300
_REVOKE_LIMIT_S = 1.5  # A stop waits for it. An unrevoked token expires within the hour.
T = TypeVar("T")


class _Installation(Struct):
    id: int


class _Token(Struct):
    token: str
    expires_at: datetime


def basic(user: str, password: str) -> str:
    """The value of an Authorization header."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Broker:
    """Mints an App token for one repo at a time, when it is first needed."""

    def __init__(self, site: "Site", *, owner: bool) -> None:
        self._site = site
        self._owner = owner
        self._forge = site.settings.github_url.rstrip("/").lower()
        public = self._forge == "https://github.com"
        self._api = "https://api.github.com" if public else f"{self._forge}/api/v3"
        self._readers: dict[str, _Token] = {}
        self._live: set[str] = set()
        self._minting = anyio.Lock()

    @asynccontextmanager
    async def access(self, upstream: str, *, write: bool) -> AsyncIterator[str | None]:
        """The Authorization header for git requests to `upstream`, or None to go without.

        A token that can write is revoked when the block ends.
        """
        match = re.fullmatch(re.escape(self._forge) + r"/([\w.-]+/[\w.-]+?)(\.git)?", upstream)
        if not match:
            yield None
            return
        minted = await (self._mint(match[1], "write") if write else self._reader(match[1]))
        secret = minted.token if minted else self._personal_token()
        try:
            yield basic("x-access-token", secret) if secret else None
        finally:
            if minted and write:
                await self._revoke([minted.token])

    async def aclose(self) -> None:
        self._readers.clear()
        await self._revoke(list(self._live))

    def _personal_token(self) -> str | None:
        found = (self._site.env.get(name, "").strip() for name in PAT_VARIABLES)
        return next(filter(None, found), None) if self._owner else None

    async def _reader(self, slug: str) -> _Token | None:
        async with self._minting:
            held = self._readers.get(slug)
            stale = not held or held.expires_at.timestamp() - self._site.now() < _RENEW_BEFORE_S
            if stale and (held := await self._mint(slug, "read")):
                self._readers[slug] = held
            return held

    async def _mint(self, slug: str, permission: str) -> _Token | None:
        """None if there is no App, or it is not installed on this repo."""
        app = self._site.settings.github_app
        if app is None:
            return None
        jwt = await self._site.blocking(lambda: sign(app, self._site.now()))
        installation = await self._call("GET", f"/repos/{slug}/installation", jwt, _Installation)
        if installation is None:
            return None
        wanted = {"repositories": [slug.split("/")[1]], "permissions": {"contents": permission}}
        path = f"/app/installations/{installation.id}/access_tokens"
        if minted := await self._call("POST", path, jwt, _Token, wanted):
            self._site.secrets.know(minted.token)
            self._live.add(minted.token)
        return minted

    async def _revoke(self, tokens: list[str]) -> None:
        with anyio.move_on_after(_REVOKE_LIMIT_S, shield=True):
            for token in tokens:
                with suppress(IsolationError):
                    await self._call("DELETE", "/installation/token", token, type(None))
                    self._live.discard(token)
                    self._site.secrets.forget(token)

    async def _call(
        self, method: str, path: str, bearer: str, kind: type[T], body: Any = None
    ) -> T | None:
        import httpx2

        headers = {
            "Authorization": f"Bearer {bearer}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        try:
            reply = await self._site.http.request(
                method, self._api + path, headers=headers, json=body
            )
            if reply.status_code in (204, 404):
                return None
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=kind)
            problem = f"{reply.status_code} {' '.join(reply.text[:300].split())}"
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            problem = repr(error)
        raise IsolationError(self._site.redact(f"GitHub failed on {method} {path}: {problem}"))


def sign(app: GitHubApp, now: float) -> str:
    """A JSON Web Token that speaks for the App."""
    try:
        import jwt
    except ImportError:
        raise IsolationError("A GitHub App needs Callboard's `github` extra.") from None
    # GitHub allows ten minutes, and advises dating the token back in case the clocks differ.
    claims = {"iat": int(now) - 60, "exp": int(now) + 480, "iss": str(app.app_id)}
    try:
        key = Path(os.path.expanduser(app.private_key_path)).read_bytes()
        return jwt.encode(claims, key, algorithm="RS256")
    except (OSError, ValueError, TypeError, AttributeError, jwt.PyJWTError) as error:
        raise IsolationError(
            f"{app.private_key_path} is not the App's private key ({type(error).__name__})."
        ) from None
