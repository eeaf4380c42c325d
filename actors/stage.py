"""What every actor of one runtime is given."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Final

from callboard.actors.office import Office
from callboard.actors.oversight import Oversight, policy
from callboard.actors.role import Role
from callboard.actors.roster import Roster
from callboard.domain.action import Action
from callboard.domain.agent import Profile
from callboard.domain.budget import BudgetPolicy
from callboard.domain.conversation import ConversationInfo, Finishing
from callboard.domain.errand import Cause
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import Limits
from callboard.domain.modes import Mode
from callboard.domain.policy import Verdict, amend
from callboard.domain.published import DomainEvent
from callboard.harness.kit import Kit
from callboard.harness.memory import Memory
from callboard.harness.models import Models, ResolvedModel
from callboard.isolation.site import Site
from callboard.store.board import POLICY, Board
from callboard.store.catalog import Catalog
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

    Unless `touched` is None, only the conversations and the chains of work in it are recovered.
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
    office: Office = field(init=False)

    def __post_init__(self) -> None:
        self.office = Office(self.store)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.system.source.now(), UTC)

    def role(self, workspace: str, agent: str) -> Role:
        return self.roster.role(self.store, workspace, agent)

    def recovers(self, conversation_id: str) -> bool:
        return self.touched is None or conversation_id in self.touched

    def touch(self, cause: Cause) -> Cause:
        """Let the work of this chain go on, even if nothing else is being recovered."""
        if self.touched is not None:
            self.touched.add(cause.root)
        return cause

    def cause_of(self, event: DomainEvent) -> Cause:
        """The event's own, or a new chain that begins with it."""
        if event.cause is not None:
            return event.cause
        cause = Cause(getattr(event, "run_id", None) or f"event {event.seq}")
        return self.touch(cause) if self.recovers(getattr(event, "conversation_id", "")) else cause

    def profile(self, workspace: str, agent: str) -> Profile | None:
        try:
            return self.role(workspace, agent).agent
        except (NotFound, InvalidInput):
            return Catalog(self.store, workspace).agent(agent)

    def budget_policy(self, workspace: str, name: str) -> BudgetPolicy | None:
        declared = self.office.policies.get(workspace, {}).get(name)
        board = Board(Catalog(self.store, workspace))
        return declared or board.read(board.policy_key(name), POLICY)

    def check_policy(self, agent: Profile) -> None:
        """A misspelt name must not leave an agent with no cap."""
        name = agent.budget_policy
        if name is not None and self.budget_policy(agent.workspace, name) is None:
            raise InvalidInput(f"Agent {agent.name!r} has the unknown budget policy {name!r}.")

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

        def judge() -> Verdict:
            above = tuple(role.agent.rules), workspace, bare
            verdict = policy(mode, info.rules, *above).judge(action)
            if verdict.decision == "prompt" and info.granted:
                return policy(mode, amend(info.rules, info.granted), *above).judge(action)
            return verdict

        if len(action.command or "") > LONG_COMMAND_CHARS:
            return await self.system.executor.run(judge, "runtime")
        return judge()

    def kit(self, role: Role, mode: Mode, depth: int = 0, finish: Finishing | None = None) -> Kit:
        sandboxed = role.spawns and mode != "chat" and self.site.sandboxed
        return role.kit(mode, depth, finish, sandboxed)

    def memory(self, shelf: Shelf, role: Role, journal: Journal | None = None) -> Memory:
        return Memory(shelf, role.agent, self.system, self.embedder, journal)

    def budget_of(self, workspace: str, agent: str) -> tuple[float, float]:
        """The agent's monthly cap in cents, and the share of it that gets a warning."""
        if (profile := self.profile(workspace, agent)) is None:
            return 0, 1
        name = profile.budget_policy
        if name is not None and (linked := self.budget_policy(workspace, name)) is not None:
            return linked.monthly_cents, linked.warning_share
        return profile.monthly_budget_cents, profile.budget_warning_share

    def cast(self, workspace: str, agent: str) -> tuple[Role, ResolvedModel]:
        """All that a run of this agent needs, or a `CallboardError` that says what is missing."""
        role = self.role(workspace, agent)
        if role.agent.adapter == "harness" and role.agent.model is not None:
            return role, self.models.resolve(role.agent.model, role.agent.price)
        from callboard.adapters.catalog import locate, model_of

        locate(role.agent, self.site.env)
        return role, model_of(role.agent, self.models)

    def lack(self, workspace: str, agent: str) -> str | None:
        """What a run of this agent would have to wait for: the agent itself, a tool or a key."""
        try:
            self.cast(workspace, agent)
        except (NotFound, InvalidInput) as error:
            return str(error)
        return None
