"""What pays for a model call, and how a provider finds it."""

from typing import Protocol

from msgspec import Struct


class Credential(Struct, frozen=True):
    """A secret, and a label for where it came from that is safe to show.

    With `oauth`, the secret is a bearer token in place of an API key.
    """

    secret: str
    source: str
    oauth: bool = False

    def __repr__(self) -> str:
        return f"Credential(source={self.source!r}, oauth={self.oauth})"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("source", self.source), ("oauth", self.oauth)]


class CredentialLookup(Protocol):
    """Finds the credential of a provider, "anthropic" or "openai"."""

    def source(self, provider: str) -> str | None:
        """Name the source that would pay, or None if there is none. Uses no network."""

    async def get(self, provider: str) -> Credential | None:
        """Return a credential that is good now. Called before each request."""
