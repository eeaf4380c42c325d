"""The MCP servers of a runtime, and how a role comes by their tools."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import anyio
import msgspec

from callboard.actors.mcp_server import Connect, Connection, McpKeeper
from callboard.actors.promises import all_of
from callboard.actors.role import Role
from callboard.domain.agent import workspace_id
from callboard.domain.mcp import McpFailure, McpServer
from callboard.store.keys import digest
from callboard.supervision import Actor, ActorDied, Ask, Backoff, Child, Supervision

if TYPE_CHECKING:
    from callboard.actors.stage import Stage

_MAX_ASKS: Final = 3


class Need(Ask[Connection], frozen=True):
    workspace: str
    name: str
    server: McpServer


class Retire(Ask[None], frozen=True):
    """Stop the servers of a workspace that is being deleted."""

    workspace: str


class McpServers(Actor[Need | Retire]):
    """Starts a server at its first need. Agents share one only within a workspace.

    One that keeps dying is dropped, and started afresh at the next need.
    """

    supervision = Supervision("dynamic", max_restarts=6, within_s=120, backoff=Backoff(0.25, 8))

    def __init__(self, stage: "Stage") -> None:
        self._stage = stage

    def receive(self, message: Need | Retire) -> object:
        prefix = f"{workspace_id(message.workspace).hex}:"
        if isinstance(message, Retire):
            mine = f"{self.ref.path}/{prefix}"
            return all_of([each.stop() for each in self.children if each.path.startswith(mine)])
        declared = msgspec.json.encode(message.server, order="sorted").decode()
        name = f"{prefix}{message.name}:{digest(declared).hex()[:12]}"
        if (keeper := self.child(name)) is None:
            again = partial(_connect, self._stage, message)
            make = partial(McpKeeper, message.name, message.server, self._stage.site, again)
            keeper = self.spawn(Child(name, make, "transient"))
        return keeper.call(Connect())


async def equipped(stage: "Stage", role: Role, report: Callable[[str], None]) -> Role:
    """The role with its servers' tools. Raises `McpFailure` if a required server fails.

    Whatever else is missing is reported.
    """
    agent = role.agent
    outcomes: dict[str, Connection | McpFailure] = {}

    async def start(name: str, server: McpServer) -> None:
        try:
            outcomes[name] = await _connect(stage, Need(agent.workspace, name, server))
        except McpFailure as failure:
            outcomes[name] = failure

    async with anyio.create_task_group() as tasks:
        for name, server in agent.mcp_servers.items():
            tasks.start_soon(start, name, server)
    tools: list[Any] = []
    for name, outcome in sorted(outcomes.items()):
        if isinstance(outcome, Connection):
            tools += outcome.tools
            for fault in outcome.faults:
                report(fault)
        elif agent.mcp_servers[name].required:
            raise McpFailure(str(outcome))
        else:
            report(f"{outcome} The run goes on without its tools.")
    return role.with_tools(tuple(tools))


async def _connect(stage: "Stage", need: Need) -> Connection:
    """Nothing has been sent to the server yet, so asking again repeats no call."""
    for _ in range(_MAX_ASKS):
        try:
            connection: Connection = await stage.mcp.ask(need, None)
            return connection
        except ActorDied as died:
            cause = died.__cause__
            await anyio.sleep(0.01)  # An actor that is stopping keeps its name for a moment.
    raise McpFailure(f"MCP server {need.name!r} keeps stopping. {cause or ''}".strip())
