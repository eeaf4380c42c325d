"""The file and shell tools of a coding agent."""

from typing import Any, Final

from callboard.harness.coding.files import (
    apply_patch,
    edit,
    find,
    read,
    search,
    search_files,
    write,
)
from callboard.harness.coding.shell import bash
from callboard.harness.tool import Tool

__all__ = [
    "apply_patch",
    "bash",
    "coding_tools",
    "edit",
    "find",
    "read",
    "search",
    "search_files",
    "write",
]

coding_tools: Final[tuple[Tool[..., Any], ...]] = (
    read,
    write,
    edit,
    apply_patch,
    search,
    find,
    search_files,
    bash,
)
