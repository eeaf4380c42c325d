"""Package managers' settings, which lie among the programs and often hold tokens."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from callboard.isolation.disk import read_if_there, write_private

SYSTEM_PLACES = ("/etc", "/opt", "/usr/etc", "/usr/local")
_DEPTH = 6
_MAX_BYTES = 2**20
_ONLY_SECRETS = re.compile(
    r"/(\.?netrc|\.env|\.git-credentials|credentials(\.toml)?|auth\.(conf|json|toml)"
    r"|auth\.conf\.d/[^/]+|pkgs/urls(\.txt)?)$"
)
_SETTINGS = re.compile(
    r"/(\.?(npm|yarn|pnpm|conda|mamba|gem|pypi|curl|wget)rc(\.ya?ml)?|pip\.(conf|ini)"
    r"|\.?(uv|uv-receipt|bunfig)\.toml|pipx_metadata\.json|\.?gitconfig|\.(git|bundle)/config"
    r"|\.?cargo/config(\.toml)?|sources\.list|apt\.conf|(yum|dnf)\.conf|apk/repositories"
    r"|(condarc|sources\.list|apt\.conf|yum\.repos)\.d/[^/]+)$"
)
# Their programs do not work without these, so they are never emptied.
_NEEDED = re.compile(r"/(settings\.xml|gradle\.properties|go\.env|activate\.d/[^/]+)$")
# A version manager is often a clone, with plugins that are too, and each stand-in costs a mount.
_LINE_OF_PUBLIC_CLONE = re.compile(
    rb'\[(core|remote "origin"|branch "ma(in|ster)")\]|\t(\w+ = (true|false|0)|remote = origin'
    rb"|(fetch|merge) = \+?refs/[\w*:/.-]+|url = https://github\.com/[\w.-]+/[\w.-]+)"
)
_CODE = re.compile(
    r"bin|sbin|include|share|src|man|docs?|tests?|objects|certs|__pycache__|site-packages"
    r"|python\d\.\d+t?|rustlib|gems|pkg|registry|conda-meta"
)
_SECRET_NAME = rb"(?:token|passw(?:or)?d|secret|_auth|authident|api_?-?key|extraheader)[\w-]*"
_SECRETS = (
    rb"(?<=://)[^/\s]*@",
    rb"(?<=/)t/[\w-]{8,}/",  # As conda's channels carry a token.
    rb"[?&][\w-]*" + _SECRET_NAME + rb"=[^\s\"']*",
    rb"(?<=<password>)[^<]+|(?<=<passphrase>)[^<]+",
    rb"(?m)^[^=\n<]*" + _SECRET_NAME + rb"[\"']?[ \t]*[=: ].*",
)


def stand_ins(private: Iterable[Path], system: Iterable[Path], folder: Path) -> dict[Path, Path]:
    """What to show in place of each settings file, written to `folder`.

    Those of `private` toolchains are empty. Those of the `system` lose only their credentials.
    """
    found = dict.fromkeys(_settings_in(private), True) | dict.fromkeys(_settings_in(system), False)
    shown = {}
    for path, is_private in found.items():
        real = Path(os.path.realpath(path))
        if path.endswith("/conda-meta"):  # It records the address of each package, token and all.
            shown[real] = _keep(folder / "conda-meta/history", b"").parent
        elif os.path.isfile(real) and os.access(real, os.R_OK):
            with open(real, "rb") as file:
                content = file.read(_MAX_BYTES)
            if all(map(_LINE_OF_PUBLIC_CLONE.fullmatch, content.splitlines())):
                continue
            emptied = _ONLY_SECRETS.search(path) or (is_private and not _NEEDED.search(path))
            if (safe := b"" if emptied else _without_secrets(content)) != content:
                shown[real] = _keep(folder / hashlib.sha256(safe).hexdigest()[:24], safe)
    return shown


def _without_secrets(content: bytes) -> bytes:
    for pattern in _SECRETS:
        content = re.sub(pattern, b"", content, flags=re.IGNORECASE)
    return content


def _keep(path: Path, content: bytes) -> Path:
    if not path.exists() or read_if_there(path) != content:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, content)
    return path


def _settings_in(places: Iterable[Path]) -> Iterator[str]:
    """Folders of code are not searched: they are most of a toolchain."""
    pending = [(os.path.realpath(place), _DEPTH) for place in places]
    while pending:
        folder, depth = pending.pop()
        parent = os.path.basename(folder)
        with suppress(OSError):
            for entry in list(os.scandir(folder)):
                tail = f"/{parent}/{entry.name}"
                if entry.name == "node_modules":
                    yield f"{entry.path}/npm/npmrc"
                elif entry.name == "conda-meta":
                    yield entry.path
                elif not entry.is_dir(follow_symlinks=False):
                    if any(kind.search(tail) for kind in (_ONLY_SECRETS, _SETTINGS, _NEEDED)):
                        yield entry.path
                elif depth and parent != "pkgs" and not _CODE.fullmatch(entry.name):
                    pending.append((entry.path, depth - 1))
