"""Reading and checking a configuration file. Nothing that it names is imported or run."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, get_args

import msgspec
from msgspec import Struct

from callboard.config.schema import PATHS, Sections
from callboard.domain.errors import InvalidInput

MAX_FILE_BYTES: Final = 1024 * 1024


class Document(Struct, frozen=True):
    """`written` is the file as plain data, with absolute paths and each named section as a list."""

    path: Path
    written: dict[str, Any]
    sections: Sections


def read_document(path: str | os.PathLike[str]) -> Document:
    file = Path(os.path.abspath(os.path.expanduser(path)))
    if not file.is_file():
        raise InvalidInput(f"There is no configuration file {file}.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInput(f"{file} is larger than {MAX_FILE_BYTES:,} bytes.")
    try:
        written = tomllib.loads(text := file.read_text("utf-8-sig"))
        _list_named_tables(written)
        for keys in PATHS:
            _anchor(written, keys.split("."), file.parent)
        if str(written.get("recall")).startswith((".", "~")):  # Any other text names a model.
            _anchor(written, ["recall"], file.parent)
        return Document(file, written, msgspec.convert(written, Sections))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{file} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        raise InvalidInput(f"{file}: {error}" + (f": {line!r:.100}" if line else "")) from error
    except RecursionError as error:
        raise InvalidInput(f"{file} is nested too deeply.") from error
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{file}: {_explained(error, written)}") from error
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{file}: {error}") from error


def _list_named_tables(written: dict[str, Any]) -> None:
    """Turn each `[section.NAME]` into an entry with that `name`."""
    for field in msgspec.structs.fields(Sections):
        tables, entry_type = written.get(field.name), next(iter(get_args(field.type)), None)
        if isinstance(tables, dict) and "name" in getattr(entry_type, "__struct_fields__", ()):
            for name, table in tables.items():
                if not isinstance(table, dict):
                    raise ValueError(f"`{name}` belongs in a table [{field.name}.NAME].")
                if table.setdefault("name", name) != name:
                    raise ValueError(f"[{field.name}.{name}] has another `name`. Leave that out.")
            written[field.name] = list(tables.values())


def _anchor(value: Any, keys: list[str], folder: Path) -> Any:
    """Make the paths at `keys` absolute. What has the wrong type is left for the decoder."""
    if isinstance(value, list):
        rest = keys[1:] if keys[:1] == ["*"] else keys
        return [_anchor(each, rest, folder) for each in value]
    if not keys and value and isinstance(value, str):
        return os.path.normpath(folder / os.path.expanduser(value))
    if keys and isinstance(value, dict) and keys[0] in value:
        value[keys[0]] = _anchor(value[keys[0]], keys[1:], folder)
    return value


def _explained(error: msgspec.ValidationError, written: dict[str, Any]) -> str:
    """The decoder's message, with its place spelled as in the file."""
    fault, _, place = str(error).partition(" - at `$")
    if fault.startswith("Invalid enum value"):
        choices = ", ".join(_choices(re.findall(r"\.(\w+)", place)))
        fault = f"{fault.removeprefix('Invalid enum value ')} is not one of {choices}"

    def named(found: re.Match[str]) -> str:
        entry = written[found[1]][int(found[2])]
        name = entry.get("name") if isinstance(entry, dict) else None
        return f".{found[1]}.{name}" if name else found[0]

    place = re.sub(r"^\.(\w+)\[(\d+)\]", named, place.removesuffix("`")).removeprefix(".")
    place = re.sub(r"\[(\d+)\]", lambda found: f" (entry {int(found[1]) + 1})", place)
    fault = fault.replace("Object contains unknown field", "Unknown key")
    fault = fault.replace("Object missing required field", "Missing key")
    fault = fault.replace("`object", "`table").replace(" | null`", "`").removesuffix(".")
    return f"{fault}, {f'in {place}' if place else 'at the top level'}."


def _choices(keys: list[str]) -> list[str]:
    def literals(kind: Any, keys: list[str]) -> Iterator[str]:
        if isinstance(kind, type) and issubclass(kind, Struct):
            for field in msgspec.structs.fields(kind):
                if [field.encode_name] == keys[:1]:
                    yield from literals(field.type, keys[1:])
        for part in get_args(kind):
            yield from [part] if isinstance(part, str) else literals(part, keys)

    return list(literals(Sections, keys))
