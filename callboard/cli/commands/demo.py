"""`callboard demo`."""

import click


@click.command("demo")
@click.option("--web", is_flag=True, help="Open the web console on a busy scripted team instead.")
def command(web: bool) -> None:
    """Watch a scripted agent fix a failing test, and get steered, nudged, killed and recovered.

    It needs no key and no network, and leaves nothing behind.
    """
    if web:
        from callboard.cli.commands.serve import require_server

        require_server()
        from callboard.demo.web import present
    else:
        from callboard.demo.director import present

    present()
