"""The workspace layout, as the prompt shows it."""

import os
from pathlib import Path

from callboard.domain.text import scrub

MAX_GUIDE_BYTES = 32_768


def describe_layout(root: Path, cwd: Path, names: list[str]) -> str:
    """The folders and each repo's AGENTS.md. Nothing here changes from run to run."""
    lines = [f"Your working directory is {cwd}."]
    lines += [f"{root / name} is your private git worktree of the repo {name}." for name in names]
    for name in names:
        if guide := _read_guide(root / name, root):
            lines.append(f"\n{name}/AGENTS.md:\n{guide}")
    return scrub("\n".join(lines))


def _read_guide(worktree: Path, root: Path) -> str:
    try:
        # Sorted, so that the upper-case spelling wins if there are several.
        for name in sorted(name for name in os.listdir(worktree) if name.lower() == "agents.md"):
            path = Path(os.path.realpath(worktree / name))
            if path.is_relative_to(root) and path.is_file():
                content = _read_beneath(root, path.relative_to(root))
                text = content[:MAX_GUIDE_BYTES].decode("utf-8-sig", "replace")
                cut = "\n[The file goes on; read it for the rest.]"
                return text.replace("\r\n", "\n").strip() + cut * (len(content) > MAX_GUIDE_BYTES)
    except OSError:  # The agent is free to remove or lock its own files.
        pass
    return ""


def _read_beneath(root: Path, relative: Path) -> bytes:
    """Follow no link on the way: a running command may swap one in after the path was checked."""
    handle = os.open(root, os.O_RDONLY)
    try:
        for part in relative.parts:
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=handle)
            os.close(handle)
            handle = inner
        return os.read(handle, MAX_GUIDE_BYTES + 1)
    finally:
        os.close(handle)
