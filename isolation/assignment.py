"""What a run tells isolation about itself."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from callboard.domain.effects import Effect
from callboard.domain.repo import Repo

Ask = Callable[[Effect, str], Awaitable[str | None]]


async def _nobody_to_ask(effect: Effect, detail: str) -> str | None:
    """The default rules, with no approver connected."""
    return None if effect == "networkEgress" else f"{effect} needs approval; no approver is there"


class Assignment(Struct, frozen=True, kw_only=True):
    """One run, as isolation sees it.

    `repos` have been through `check_repos`. `env` is added to every child's environment and wins
    over all else, the git identity included. `requester` is "Name <email>". `ask` puts an effect
    and its detail to the run's guardrails, and gives None or the reason for the denial.
    `owner` says that the acting user owns the server, which opens the server's own forge token.
    """

    workspace_id: str
    conversation_id: str
    run_id: str
    agent_name: str
    agent_id: str
    repos: tuple[Repo, ...] = ()
    env: Mapping[str, str] = {}
    read_only: bool = False
    requester: str | None = None
    owner: bool = False
    ask: Ask = _nobody_to_ask
    violation: Callable[[str], None] | None = None
