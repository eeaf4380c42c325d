"""The options that several commands share."""

from pathlib import Path

import click


def default_data() -> Path:
    from platformdirs import user_data_path

    return user_data_path("callboard")


data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data,
    callback=lambda _context, _option, path: path.expanduser().absolute(),
    envvar="CALLBOARD_DATA",
    show_envvar=True,
    help="The data directory. By default, 'callboard' in your user data directory.",
)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON lines on stdout, and all else on stderr."
)
