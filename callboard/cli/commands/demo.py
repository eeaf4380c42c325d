"""`callboard demo`."""

import click


@click.command("demo")
def command() -> None:
    """Watch a scripted agent fix a failing test, and get steered, nudged, killed and recovered.

    It needs no key and no network, and leaves nothing behind.
    """
    from callboard.demo.director import present

    present()
