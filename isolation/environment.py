"""The environment of a run's children: an allow-list of the host's, and the agent's identity."""

import os
import re
from collections.abc import Mapping

from callboard.isolation.assignment import Assignment
from callboard.isolation.disk import Folders
from callboard.isolation.settings import IsolationSettings

TRAILER_VARIABLE = "CALLBOARD_COMMIT_TRAILER"
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)
PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
_ALLOWED = (
    *("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"),
    *("JAVA_HOME", "GOROOT", "PYENV_VERSION", "DEVELOPER_DIR", "SDKROOT"),
    *CERTIFICATE_VARIABLES,
    *PROXY_VARIABLES,
)
# Version managers look under HOME unless told otherwise, and a child's HOME is not the user's.
TOOLCHAIN_HOMES = {
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "RUSTUP_HOME": ".rustup",
    "NVM_DIR": ".nvm",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
}
_IDENTITY = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def inherited(host_env: Mapping[str, str], settings: IsolationSettings) -> dict[str, str]:
    """What every child gets of the host's environment."""
    env = {"PATH": os.defpath, "LANG": "C.UTF-8"}
    env |= {name: host_env[name] for name in _ALLOWED if name in host_env}
    for name in PROXY_VARIABLES:
        if "@" in env.get(name, ""):  # It holds a password.
            del env[name]
    for name, default in TOOLCHAIN_HOMES.items():
        folder = host_env.get(name) or os.path.join(host_env.get("HOME", os.devnull), default)
        if os.path.isdir(folder):
            env[name] = folder
    return env | {name: host_env[name] for name in settings.pass_env if name in host_env}


def for_run(
    base: Mapping[str, str], assignment: Assignment, folders: Folders, email_domain: str
) -> dict[str, str]:
    """`base`, then the run's folders and identity, then what the repos and the caller set."""
    env = {**base, **_UNATTENDED, "HOME": str(folders.home), "TMPDIR": str(folders.tmp)}
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"] = f"{_one_line(assignment.agent_name)} (agent)"
        env[f"GIT_{role}_EMAIL"] = f"{assignment.agent_id}@{email_domain}"
    if assignment.requester:
        env[TRAILER_VARIABLE] = f"Co-Authored-By: {_one_line(assignment.requester)}"
    for repo in assignment.repos:
        known = {**env, "WORKTREE": str(folders.root / str(repo.name))}
        env |= {name: expand(value, known) for name, value in repo.env.items()}
    return env | dict(assignment.env)


def identity_of(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that say whom a commit is by."""
    return {name: env[name] for name in (*_IDENTITY, TRAILER_VARIABLE) if name in env}


def expand(value: str, known: Mapping[str, str]) -> str:
    """Fill in each `${NAME}` that is known."""
    return re.sub(r"\$\{(\w+)\}", lambda match: known.get(match[1], match[0]), value)


def _one_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())[:200]
