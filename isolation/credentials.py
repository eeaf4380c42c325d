"""Which credential pays for a model call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callboard.domain.credential import Credential, CredentialLookup
from callboard.domain.model import ModelError
from callboard.isolation.credential_store import ApiKey, CredentialStore, Entry, OAuthToken, Secret

if TYPE_CHECKING:
    from callboard.isolation.site import Site

# For each provider: its variables, and whether each holds a bearer token.
VARIABLES = {
    "anthropic": {"ANTHROPIC_API_KEY": False, "ANTHROPIC_AUTH_TOKEN": True},
    "openai": {"OPENAI_API_KEY": False},
}
_STORE = "the credential store"
_REFRESH_BEFORE_S = 300
_PAUSE_BETWEEN_REFRESHES_S = 10


class _Grant(Struct):
    """The answer of a token endpoint (RFC 6749, section 5.1)."""

    access_token: Secret
    refresh_token: Secret | None = None
    expires_in: float = 3600


class _Attempt(Struct):
    """The latest refresh: when it ended, the entry that it left, and its error."""

    at: float
    entry: OAuthToken
    failure: ModelError | None = None


class Credentials:
    """First match wins: an override, the caller's environment, the store, the process's."""

    def __init__(self, site: "Site", caller_env: Mapping[str, str]) -> None:
        self.store = CredentialStore(site.data_dir)
        self._site = site
        self._caller_env = caller_env
        self._version: tuple[int, int] | None = None
        self._entries: dict[str, Entry] = {}
        self._attempts: dict[str, _Attempt] = {}

    def overridden(self, secret: str, *, oauth: bool = False) -> CredentialLookup:
        """The lookup of an adapter that brings its own credential."""
        self._site.secrets.know(secret)
        return _Override(Credential(secret, "the adapter's override", oauth))

    def source(self, provider: str) -> str | None:
        found = self._find(provider)
        if isinstance(found, Credential):
            return found.source
        return _STORE if found else None

    async def get(self, provider: str) -> Credential | None:
        found = self._find(provider)
        if isinstance(found, OAuthToken) and self._is_due(found):
            async with self._site.locks.hold(("refresh", provider)):
                found = self._find(provider)
                if isinstance(found, OAuthToken) and self._is_due(found):
                    found = await self._refreshed(provider, found)
        if isinstance(found, OAuthToken):
            return Credential(found.access_token, _STORE, oauth=True)
        return found

    def stored(self) -> Mapping[str, Entry]:
        """The store's entries, whose secrets are masked from now on."""
        if (version := self.store.version()) != self._version:
            self._entries, self._version = self.store.load(), version
            for entry in self._entries.values():
                if isinstance(entry, ApiKey):
                    self._site.secrets.know(entry.key)
                else:
                    self._site.secrets.know(entry.access_token, entry.refresh_token)
        return self._entries

    def _find(self, provider: str) -> Credential | OAuthToken | None:
        if found := self._from_variables(provider, self._caller_env, "the caller's environment"):
            return found
        entry = self.stored().get(provider)
        if isinstance(entry, ApiKey):
            return Credential(entry.key, _STORE)
        return entry or self._from_variables(provider, self._site.env, "the process environment")

    def _from_variables(
        self, provider: str, env: Mapping[str, str], place: str
    ) -> Credential | None:
        for name, oauth in VARIABLES.get(provider, {}).items():
            if secret := env.get(name, "").strip():
                self._site.secrets.know(secret)
                return Credential(secret, f"{name} in {place}", oauth)
        return None

    def _is_due(self, entry: OAuthToken) -> bool:
        return entry.expires_at - self._site.now() < _REFRESH_BEFORE_S

    async def _refreshed(self, provider: str, entry: OAuthToken) -> OAuthToken:
        """All who waited share one attempt, whether it worked or not."""
        site, attempt = self._site, self._attempts.get(provider)
        if (
            attempt is None
            or attempt.entry != entry
            or site.now() - attempt.at > _PAUSE_BETWEEN_REFRESHES_S
        ):
            # The old refresh token may now be spent, so a stop must not lose the new one.
            with anyio.CancelScope(shield=True):
                try:
                    renewed = await self._trade_in(provider, entry)
                    await site.blocking(lambda: self.store.put(provider, renewed, replacing=entry))
                    self.stored()
                    attempt = _Attempt(site.now(), renewed)
                except ModelError as failure:
                    attempt = _Attempt(site.now(), entry, failure)
                self._attempts[provider] = attempt
        attempt = self._attempts[provider]
        if attempt.failure and entry.expires_at <= site.now():
            raise ModelError(str(attempt.failure), attempt.failure.kind)
        return attempt.entry

    async def _trade_in(self, provider: str, entry: OAuthToken) -> OAuthToken:
        import httpx2

        failed = f"Could not refresh the {provider} token in {_STORE}"
        form = {
            "grant_type": "refresh_token",
            "refresh_token": entry.refresh_token,
            "client_id": entry.client_id,
        }
        try:
            reply = await self._site.http.post(
                entry.token_url, data=form, headers={"Accept": "application/json"}, timeout=10
            )
            if reply.is_client_error and reply.status_code not in (408, 429):
                raise ModelError(f"{failed} ({reply.status_code}). Store a new one.", "refused")
            content = reply.raise_for_status().content
            grant = msgspec.json.decode(content, type=_Grant, strict=False)
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError) as error:
            raise ModelError(f"{failed} ({type(error).__name__}).", "transient") from None
        return replace(
            entry,
            access_token=grant.access_token,
            refresh_token=grant.refresh_token or entry.refresh_token,
            expires_at=self._site.now() + grant.expires_in,
        )


class _Override:
    def __init__(self, credential: Credential) -> None:
        self._credential = credential

    def source(self, provider: str) -> str | None:
        return self._credential.source

    async def get(self, provider: str) -> Credential | None:
        return self._credential
