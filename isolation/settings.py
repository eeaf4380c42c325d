"""What the owner of a runtime can decide about isolation."""

from typing import Literal

from msgspec import Struct

from callboard.domain.errors import InvalidInput

Backend = Literal["cow", "git"]


class GitHubApp(Struct, frozen=True, forbid_unknown_fields=True):
    """The App that mints forge tokens. `app_id` is its client ID or its numeric ID."""

    app_id: str
    private_key_path: str


class IsolationSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Host-wide settings; docs/isolation.md describes each."""

    sandbox: Literal["auto", "off"] = "auto"
    worktrees: Literal["auto", "cow", "git"] = "auto"
    agent_email_domain: str = "agents.control-center.local"
    pass_env: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    private_hosts: tuple[str, ...] = ()
    github_url: str = "https://github.com"
    github_app: GitHubApp | None = None

    def __post_init__(self) -> None:
        if self.sandbox not in ("auto", "off"):
            raise InvalidInput(f"sandbox is 'auto' or 'off', not {self.sandbox!r}.")
        if self.worktrees not in ("auto", "cow", "git"):
            raise InvalidInput(f"worktrees is 'auto', 'cow' or 'git', not {self.worktrees!r}.")
        for field in ("pass_env", "mounts", "private_hosts"):
            if isinstance(getattr(self, field), str):
                raise InvalidInput(f"{field} is a list of strings, not one string.")
        if not self.github_url.startswith(("https://", "http://")):
            raise InvalidInput(f"github_url starts with https://, unlike {self.github_url!r}.")
