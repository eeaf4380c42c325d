"""How the peers reach the mock server."""

from openai import AsyncOpenAI, DefaultAioHttpClient


def http_client() -> DefaultAioHttpClient:
    """The transport that the OpenAI SDK's README advises for many concurrent requests."""
    return DefaultAioHttpClient()


def openai_client() -> AsyncOpenAI:
    return AsyncOpenAI(http_client=http_client())
