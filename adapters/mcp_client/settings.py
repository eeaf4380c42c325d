"""Reading the MCP servers of another program's settings file."""

import os
from pathlib import Path
from typing import Any, Final

from callboard.domain.errors import InvalidInput
from callboard.domain.mcp import McpServer, check_servers
from callboard.domain.mcp_settings import servers_in

MAX_FILE_BYTES: Final = 1024 * 1024
_EDITOR_FOLDERS: Final = (".vscode", ".cursor")


def load_mcp_servers(*paths: str | os.PathLike[str]) -> dict[str, McpServer]:
    """Read files that you trust as you would a script. Of two servers of one name, the later wins.

    Comments and trailing commas are allowed, as in the editors that keep such files.
    """
    servers: dict[str, McpServer] = {}
    for path in paths:
        file = Path(os.path.abspath(os.path.expanduser(path)))
        project = file.parent.parent if file.parent.name in _EDITOR_FOLDERS else file.parent
        try:
            servers |= servers_in(_read(file), str(project))
        except UnicodeDecodeError:
            raise InvalidInput(f"{file} is not UTF-8. Save it as UTF-8.") from None
        except RecursionError:
            raise InvalidInput(f"{file} is nested too deeply.") from None
        except OSError as error:
            raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
        except ValueError as error:
            raise InvalidInput(f"{file}: {str(error).replace('<string>:', 'line ')}") from None
    return check_servers(servers)


def _read(file: Path) -> Any:
    try:
        import json5
    except ImportError:
        raise InvalidInput("Reading it needs: pip install 'callboard[mcp]'") from None
    with file.open("rb") as opened:
        data = opened.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"It is larger than {MAX_FILE_BYTES:,} bytes.")
    return json5.loads(data.decode("utf-8-sig"), allow_duplicate_keys=False)
