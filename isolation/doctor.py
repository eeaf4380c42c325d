"""The facts about isolation that `callboard doctor` shows. Finding them changes nothing."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from time import time

import anyio.to_thread
from msgspec import Struct

from callboard.domain.errors import CallboardError
from callboard.isolation.broker import PAT_VARIABLES, sign
from callboard.isolation.credentials import VARIABLES
from callboard.isolation.sandbox.probe import probe
from callboard.isolation.settings import IsolationSettings
from callboard.isolation.site import Site
from callboard.isolation.worktrees.backend import WAY_OUT, can_reflink, stored_backend

_OLDEST_GIT = (2, 32)  # The first that takes all its configuration from the environment.


class Finding(Struct, frozen=True):
    """`ok` is false when something that is set up, or needed, does not work."""

    topic: str
    detail: str
    ok: bool = True


def examine(
    data_dir: Path | str,
    *,
    env: Mapping[str, str] = os.environ,
    settings: IsolationSettings | None = None,
) -> list[Finding]:
    """Blocking. It opens no runtime, uses no network, and shows no secret."""
    settings = settings or IsolationSettings()
    site = Site(
        Path(data_dir), env=env, blocking=anyio.to_thread.run_sync, now=time, settings=settings
    )
    found = probe(env, settings)
    findings = [
        Finding("sandbox", found.summary, bool(found.sandbox) or settings.sandbox == "off"),
    ]
    checks = {"git": _git, "worktrees": _worktrees, "forge token": _forge}
    for topic, check in checks.items():
        try:
            findings.append(Finding(topic, *check(site)))
        except (CallboardError, OSError) as error:
            findings.append(Finding(topic, str(error), ok=False))
    for provider in VARIABLES:
        try:
            source = site.credentials.source(provider) or "none"
            findings.append(Finding(f"{provider} credential", source))
        except CallboardError as error:
            findings.append(Finding(f"{provider} credential", str(error), ok=False))
    return findings


def _git(site: Site) -> tuple[str, bool]:
    said = subprocess.run(
        ["git", "--version"], env=site.inherited_env, capture_output=True, text=True
    ).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", said)[:2])) >= _OLDEST_GIT:
        return said, True
    return f"{said}; Callboard needs {'.'.join(map(str, _OLDEST_GIT))} or later", False


def _worktrees(site: Site) -> tuple[str, bool]:
    nearest = next(path for path in (site.data_dir, *site.data_dir.parents) if path.exists())
    able, asked = can_reflink(nearest), site.settings.worktrees
    backend = stored_backend(site.data_dir) if asked == "auto" else asked
    if backend is None:
        return f"{'cow' if able else 'git'} (not stored yet)", True
    if backend == "cow" and not able:
        return f"cow, but {nearest} cannot reflink. {WAY_OUT}", False
    return backend, True


def _forge(site: Site) -> tuple[str, bool]:
    if app := site.settings.github_app:
        sign(app, site.now())
        return f"GitHub App {app.app_id}", True
    name = next(filter(site.env.get, PAT_VARIABLES), None)
    return f"{name}, for the server's owner only" if name else "none", True
