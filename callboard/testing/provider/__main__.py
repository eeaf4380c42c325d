"""`python -m callboard.testing.provider`: the mock in a process of its own."""

import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

import click
import msgspec

from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.testing.provider.mock import MockProvider

_Script = list[list[Text | Thinking | ToolCall | Usage] | str]


@click.command(context_settings={"show_default": True})
@click.option("--script", type=click.File(encoding="utf-8-sig"), help="A JSON list of replies.")
@click.option("--deltas", default=20, help="The length of the reply when there is no script.")
@click.option("--delta-interval-s", default=0.0, help="The pause after each event.")
@click.option("--fault-rate", type=click.FloatRange(0, 1), default=0.0)
@click.option("--seed", default=0)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="0 takes a free one.")
def main(script: TextIO | None, deltas: int, **options: Any) -> None:
    """Print the URL and serve until interrupted. Any key is accepted.

    A request whose history holds N answers gets reply N of the script, or else the last one.
    """
    replies: _Script = ["scripted delta. " * deltas]
    if script is not None:
        try:
            replies = msgspec.json.decode(script.read(), type=_Script) or replies
        except ValueError as error:
            raise click.ClickException(f"{script.name}: {error}") from None
    mock = MockProvider(
        lambda request: replies[min(request.turn, len(replies) - 1)],
        api_key=None,
        max_recorded=0,
        **options,
    )
    with mock, suppress(KeyboardInterrupt):
        click.echo(mock.url)
        sys.stdout.flush()
        threading.Event().wait()


if __name__ == "__main__":
    main()
