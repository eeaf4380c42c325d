"""`callboard key`."""

import sys
from pathlib import Path
from typing import Final

import click

from callboard.cli import options
from callboard.domain.errors import NotFound
from callboard.isolation.credential_store import ApiKey, CredentialStore
from callboard.isolation.credentials import VARIABLES

MAX_KEY_CHARS: Final = 16_384

_provider = click.argument("provider", type=click.Choice(list(VARIABLES), case_sensitive=False))


@click.group("key")
def command() -> None:
    """Keep API keys in the data directory. A stored key wins over the environment's."""


@command.command("set")
@_provider
@options.data_option
def put(provider: str, data: Path) -> None:
    """Store a key, which is asked for or read from stdin, and is never an argument."""
    if sys.stdin.isatty():
        key = click.prompt(f"The {provider} key", hide_input=True, err=True)
    else:
        key = click.open_file("-", encoding="utf-8-sig", errors="replace").read(MAX_KEY_CHARS + 1)
    if not 0 < len(key.strip()) <= len(key) <= MAX_KEY_CHARS:
        raise click.ClickException(f"A key has 1 to {MAX_KEY_CHARS:,} characters.")
    store = CredentialStore(data)
    store.put(provider, ApiKey(key.strip()))
    click.echo(f"Stored in {store.path}.", err=True)


@command.command()
@_provider
@options.data_option
def remove(provider: str, data: Path) -> None:
    """Take a provider's key or token out of the store."""
    store = CredentialStore(data)
    if provider not in store.load():
        raise NotFound(f"No {provider} key is stored in {data}.")
    store.put(provider, None)
