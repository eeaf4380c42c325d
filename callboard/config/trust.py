"""What a file that came with a checkout may do unasked, and the user's leave for the rest."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

from platformdirs import user_config_path

from callboard.config.document import Document
from callboard.isolation.disk import read_if_there, write_private

Test = Callable[[Any, Path], bool]


def _always(_value: Any, _folder: Path) -> bool:
    return True


def _own_checkout(path: str, folder: Path) -> bool:
    """A folder that was cloned can be a bare repository, whose settings run programs."""
    return Path(os.path.realpath(path)) == folder and (folder / ".git").exists()


def _inside(paths: list[str], folder: Path) -> bool:
    return all(Path(os.path.realpath(path)).is_relative_to(folder) for path in paths)


def _only_coding_tools(names: list[str], _folder: Path) -> bool:
    """Other tools are code of the file's choosing, or start runs that nobody asked for."""
    from callboard.harness.coding import coding_tools

    return set(names) <= {"coding_tools", *(tool.spec.name for tool in coding_tools)}


def _only_denials(rules: list[dict[str, str]], _folder: Path) -> bool:
    return all(rule["decision"] == "deny" for rule in rules)  # A `prompt` can outrank a `deny`.


_PLAIN_AGENT_KEYS: Final = """
    name model fallback_model system_prompt role persona team_brief autonomous max_subagents
    context_window silence_limit_s max_cost_cents monthly_budget_cents budget_warning_share
    settings.max_output_tokens settings.temperature settings.thinking
"""

# Any other key needs trust, so a field that is added elsewhere is safe from the start.
HARMLESS: Final[dict[str, Test]] = {
    **{f"agents.*.{key}": _always for key in _PLAIN_AGENT_KEYS.split()},
    "agents.*.tools": _only_coding_tools,
    "agents.*.skills": _inside,
    "agents.*.rules": _only_denials,
    "repos.*.name": _always,
    "repos.*.ref": _always,
    "repos.*.path": _own_checkout,
    "model": _always,
    "rules": _only_denials,
    "recall": lambda value, _: isinstance(value, bool),
}


def powers(document: Document) -> list[str]:
    """A `key = value` line for each setting that needs trust."""
    return list(_powers(document.written, "", "", document.path.parent.resolve()))


def is_trusted(document: Document) -> bool:
    """Trust is for these powers at this path. The harmless keys may change."""
    return not powers(document) or read_if_there(_record(document.path)) == _grant(document)


def trust(document: Document) -> None:
    record = _record(document.path)
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(record, _grant(document))


def distrust(path: Path) -> None:
    _record(path).unlink(missing_ok=True)


def _powers(table: dict[str, Any], pattern: str, place: str, folder: Path) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _powers(value, f"{pattern}{key}.", f"{place}{key}.", folder)
        elif not pattern and key in ("agents", "repos"):
            for number, entry in enumerate(value, 1):
                name = entry.get("name", number)
                yield from _powers(entry, f"{key}.*.", f"{key}.{name}.", folder)
        elif (test := HARMLESS.get(pattern + key)) is None or not test(value, folder):
            yield f"{place}{key} = {json.dumps(value, default=str)}"


def _grant(document: Document) -> bytes:
    return json.dumps([str(document.path), *sorted(powers(document))], indent=1).encode()


def _record(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path)).hexdigest()
    return user_config_path("callboard") / "trusted" / name
