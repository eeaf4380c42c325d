"""What every actor of one runtime is given."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from callboard.actors.oversight import Oversight, policy
from callboard.actors.role import Role
from callboard.actors.roster import Roster
from callboard.domain.action import Action
from callboard.domain.conversation import ConversationInfo, Finishing
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import Limits
from callboard.domain.modes import Mode
from callboard.domain.policy import Verdict
from callboard.harness.kit import Kit
from callboard.harness.memory import Memory
from callboard.harness.models import Models, ResolvedModel
from callboard.isolation.site import Site
from callboard.store.journal import Journal, Ticker
from callboard.store.shelf import Shelf
from callboard.store.store import Store
from callboard.supervision import Ref, System

if TYPE_CHECKING:
    from callboard.adapters.otel.instruments import Instruments
    from callboard.harness.recall import Embedder

LONG_COMMAND_CHARS: Final = 10_000


@dataclass(slots=True)
class Stage:
    """These outlive every restart. Once `closing` is set, no run and no turn starts.

    Unless `touched` is None, only the conversations in it are recovered.
    """

    system: System
    store: Store
    ticker: Ticker
    roster: Roster
    models: Models
    site: Site
    limits: Limits
    deps: Any
    oversight: Oversight
    embedder: "Embedder | None"
    touched: set[str] | None
    conversations: Ref[Any] = field(init=False)
    reactions: dict[str, Ref[Any]] = field(default_factory=dict)
    closing: bool = False
    mcp: Ref[Any] = field(init=False)
    telemetry: "Instruments | None" = None

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.system.source.now(), UTC)

    def role(self, workspace: str, agent: str) -> Role:
        return self.roster.role(self.store, workspace, agent)

    def recovers(self, conversation_id: str) -> bool:
        return self.touched is None or conversation_id in self.touched

    def peers(self, info: ConversationInfo, agent: str | None = None) -> dict[str, str]:
        """The other agents that can be mentioned in a conversation, with their roles."""
        duties = self.roster.duties(self.store, info.workspace)
        names = info.members or duties
        return {name: duties[name] for name in names if name != agent and name in duties}

    async def judge(
        self, info: ConversationInfo, role: Role, mode: Mode, action: Action
    ) -> Verdict:
        site = self.site
        bare = action.command is not None and site.settings.sandbox != "off" and not site.sandboxed
        workspace = self.oversight.workspace_rules(self.store, info.workspace)
        judge = policy(mode, info.rules, tuple(role.agent.rules), workspace, bare).judge
        if len(action.command or "") > LONG_COMMAND_CHARS:
            return await self.system.executor.run(partial(judge, action), "runtime")
        return judge(action)

    def kit(self, role: Role, mode: Mode, depth: int = 0, finish: Finishing | None = None) -> Kit:
        sandboxed = role.spawns and mode != "chat" and self.site.sandboxed
        return role.kit(mode, depth, finish, sandboxed)

    def memory(self, shelf: Shelf, role: Role, journal: Journal | None = None) -> Memory:
        return Memory(shelf, role.agent, self.system, self.embedder, journal)

    def budget_of(self, workspace: str, agent: str) -> tuple[float, float]:
        """The agent's monthly cap in cents, and the share of it that gets a warning."""
        try:
            profile = self.role(workspace, agent).agent
        except (NotFound, InvalidInput):
            return 0, 1
        return profile.monthly_budget_cents, profile.budget_warning_share

    def cast(self, workspace: str, agent: str) -> tuple[Role, ResolvedModel]:
        """All that a run of this agent needs, or a `CallboardError` that says what is missing."""
        role = self.role(workspace, agent)
        return role, self.models.resolve(role.agent.model, role.agent.price)
