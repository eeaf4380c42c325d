"""Finding out whether this machine has a sandbox that works."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from callboard.isolation.disk import search_path
from callboard.isolation.sandbox.bubblewrap import Bubblewrap
from callboard.isolation.sandbox.seatbelt import Seatbelt
from callboard.isolation.sandbox.view import HostView, Sandbox, View
from callboard.isolation.settings import IsolationSettings

_TIME_LIMIT_S = 10


class Probe(Struct, frozen=True):
    """The backend that works, if one does, and the words for the start-up line."""

    sandbox: Sandbox | None
    summary: str


def probe(env: Mapping[str, str], settings: IsolationSettings) -> Probe:
    if settings.sandbox == "off":
        return Probe(None, "off")
    if sys.platform == "darwin":
        return _try(Seatbelt(), "")
    path = os.pathsep.join(search_path(env))
    bwrap, socat = shutil.which("bwrap", path=path), shutil.which("socat", path=path)
    if bwrap is None:
        return Probe(None, "none (install bubblewrap and socat)")
    return _try(Bubblewrap(bwrap, socat), "" if socat else " (no network: install socat)")


def _try(sandbox: Sandbox, remark: str) -> Probe:
    """Run a command the way that real ones run: being installed proves nothing."""
    with tempfile.TemporaryDirectory(prefix="callboard-probe-") as scratch:
        folder = Path(scratch).resolve()
        view = View(
            host=HostView((), (), ()),
            root=folder,
            cwd=folder,
            home=folder,
            tmp=folder,
            state=folder,
            read_only=False,
        )
        argv, env = sandbox.wrap(["/bin/sh", "-c", ":"], {}, view)
        try:
            done = subprocess.run(
                argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIME_LIMIT_S
            )
            if done.returncode == 0:
                return Probe(sandbox, sandbox.name + remark)
            problem = " ".join(done.stderr.decode(errors="replace").split())[:300]
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = type(error).__name__
    return Probe(None, f"none ({sandbox.name} is installed but cannot run here: {problem})")
