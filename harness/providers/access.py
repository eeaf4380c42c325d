"""Where a provider's requests go, what pays for them, and what they share."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import httpx2

from callboard.domain.credential import Credential, CredentialLookup
from callboard.domain.errors import InvalidInput
from callboard.domain.model import ModelError
from callboard.harness.providers import IDLE_TIMEOUT_S
from callboard.harness.providers.connections import Connections
from callboard.harness.providers.throttle import Throttle

_MAX_CONCURRENT_REQUESTS: Final = 4096
_VENDOR_URLS: Final = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
}


class KeyLookup:
    """Credentials from the `*_API_KEY` entries of a mapping."""

    def __init__(self, env: Mapping[str, str], label: str | None = None) -> None:
        self._env = env
        self._label = label

    def source(self, provider: str) -> str | None:
        variable = _key_variable(provider)
        if not self._env.get(variable, "").strip():
            return None
        return self._label or f"environment {variable}"

    async def get(self, provider: str) -> Credential | None:
        source = self.source(provider)
        return Credential(self._env[_key_variable(provider)], source) if source else None


@dataclass(frozen=True, repr=False)
class Endpoint:
    """One URL, with the credential that is sent to it."""

    vendor: str
    url: httpx2.URL
    official: bool
    credentials: CredentialLookup
    connections: Connections
    throttle: Throttle
    idle_timeout_s: float

    def credential_source(self) -> str | None:
        return self.credentials.source(self.vendor)

    async def credential(self) -> Credential | None:
        found = await self.credentials.get(self.vendor)
        if found is None:
            if self.official:
                raise ModelError(_no_key(self.vendor), "refused", code="noCredential")
            return None
        secret = found.secret.strip()
        if not (secret and secret.isascii() and secret.isprintable()):
            raise ModelError(
                f"The key from {found.source} has characters that no key has. Copy it again.",
                "refused",
                code="badCredential",
            )
        return Credential(secret, found.source, found.oauth)


class Access:
    """The connections and throttles that a set of providers shares."""

    def __init__(
        self,
        env: Mapping[str, str],
        credentials: CredentialLookup | None = None,
        idle_timeout_s: float = IDLE_TIMEOUT_S,
        max_concurrent_requests: int | None = None,
    ) -> None:
        self._env = env
        self._credentials = credentials or KeyLookup(env)
        self._idle_timeout_s = idle_timeout_s
        self._ceiling = max_concurrent_requests or _default_ceiling()
        self._connections: dict[httpx2.URL, Connections] = {}
        self._throttles: dict[tuple[str, bytes, str | None], Throttle] = {}

    def endpoint(
        self, vendor: str, path: str, base_url: str | None, api_key: str | None
    ) -> Endpoint:
        """Raise `InvalidInput` for a bad URL, or for the vendor's own API without a key."""
        variable = f"{vendor.upper()}_BASE_URL"
        usual = _join(self._env.get(variable, "").strip() or _VENDOR_URLS[vendor], path, variable)
        url = _join(base_url, path, "base_url") if base_url else usual
        official = url.host == httpx2.URL(_VENDOR_URLS[vendor]).host
        credentials = self._credentials
        if api_key or (url.scheme, url.netloc) != (usual.scheme, usual.netloc):
            # The host-wide key belongs to the host-wide server, and goes to no other.
            credentials = KeyLookup({_key_variable(vendor): api_key or ""}, "the model's api_key")
        if official and credentials.source(vendor) is None:
            hint = f"Pass api_key= with base_url=, since {variable} names another server."
            raise InvalidInput(_no_key(vendor) if url.host == usual.host else hint)
        if url not in self._connections:
            self._connections[url] = Connections(url)
        throttle = self._throttles.setdefault(
            (vendor, url.netloc, api_key), Throttle(self._ceiling)
        )
        connections = self._connections[url]
        return Endpoint(
            vendor, url, official, credentials, connections, throttle, self._idle_timeout_s
        )

    async def aclose(self) -> None:
        for connections in list(self._connections.values()):
            await connections.aclose()


def _key_variable(vendor: str) -> str:
    return f"{vendor.upper()}_API_KEY"


def _no_key(vendor: str) -> str:
    return (
        f"No key for {vendor}. Set {_key_variable(vendor)}, "
        f"or {vendor.upper()}_BASE_URL for a server that needs none."
    )


def _join(base: str, path: str, setting: str) -> httpx2.URL:
    """Append `path`, which starts with /v1 where the vendor's own base URL leaves that out."""
    # The messages leave the value out: a URL can hold a secret.
    wrong = InvalidInput(f"{setting} must be a URL such as http://localhost:8080/v1.")
    try:
        url = httpx2.URL(base.strip())
    except httpx2.InvalidURL:
        raise wrong from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise wrong
    if url.userinfo:
        raise InvalidInput(f"{setting} cannot hold a user or password. Give a key instead.")
    stem = url.path.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        stem = stem.removesuffix("/v1")
    elif not stem and url.host in ("localhost", "127.0.0.1", "::1", "api.openai.com"):
        stem = "/v1"
    return url.copy_with(path=stem + path)


def _default_ceiling() -> int:
    """Each stream is a socket, so leave half of the open files to everything else."""
    if sys.platform == "win32":
        return _MAX_CONCURRENT_REQUESTS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(files // 2, _MAX_CONCURRENT_REQUESTS) if files > 1 else _MAX_CONCURRENT_REQUESTS
