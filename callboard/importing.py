"""Loading an object that a user names."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from callboard.domain.errors import InvalidInput


def imported(name: str, folder: Path | None = None) -> Any:
    """The object at `module:attribute`. The module may be in `folder`."""
    if folder is not None and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(name)
    except SystemExit as error:
        raise InvalidInput(f"Cannot load {name!r}: its module exits when imported.") from error
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        module, _, attribute = name.partition(":")
        advice = ""
        if module.endswith(".py"):
            advice = f" Name the module and not its file, as in {Path(module).stem}:{attribute}."
        raise InvalidInput(
            f"Cannot load {name!r}, written as module:name: {error}.{advice}"
        ) from error
