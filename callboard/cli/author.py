"""Who is at the terminal."""

import subprocess
from functools import cache


@cache
def author() -> str | None:
    """`Name <email>` as git is configured in the current directory, or as much as is known."""
    name, email = _configured("user.name"), _configured("user.email")
    return f"{name} <{email}>" if name and email else name or email or None


def _configured(key: str) -> str:
    try:
        said = subprocess.run(
            ["git", "config", "--get", key], stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        return ""
    return " ".join(said.stdout.decode(errors="replace").split())[:200]
