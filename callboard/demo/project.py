"""The small project that the demo's agent repairs."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Final

from callboard.domain.errors import CallboardError

FILES: Final = {
    "leap.py": "def is_leap(year):\n    return year % 4 == 0 and year % 100 != 0\n",
    "test_leap.py": """\
from leap import is_leap

for year, expected in [(2023, False), (2024, True), (1900, False), (2000, True)]:
    if is_leap(year) != expected:
        raise SystemExit(f"FAILED: is_leap({year}) should be {expected}")
print("All 4 cases pass.")
""",
    "CHANGES.md": "# Changes\n\n- Add is_leap.\n",
}


def create(repo: Path) -> None:
    if shutil.which("git") is None:
        raise CallboardError("The demo needs git. Install it, and try again.")
    repo.mkdir()
    for name, content in FILES.items():
        (repo / name).write_text(content)
    # The user's own settings, such as signing and hooks, stay out of it.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Callboard demo", "-c", "user.email=demo@callboard.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add is_leap"]):
        subprocess.run([*git, *arguments], cwd=repo, env=env, check=True, capture_output=True)
