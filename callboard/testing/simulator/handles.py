"""A workload's handles on conversations and runs. Each call is recorded for the invariants."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Final

from callboard.chat import Chat
from callboard.domain.conversation import Message
from callboard.domain.errors import Busy, InvalidInput, NotFound, Overloaded
from callboard.domain.goal import Control
from callboard.domain.runlog import AgentRunLog
from callboard.run import Run
from callboard.runtime import Runtime
from callboard.testing import observations as seen

if TYPE_CHECKING:
    from callboard.testing.simulator.client import Client


REFUSALS: Final = (NotFound, Busy, InvalidInput)


class Interrupted(Exception):
    """A fault got in the way of a call, which may or may not have taken effect."""


class ClientChat:
    """Every method but a `send` without a key tries again until it gets through."""

    def __init__(self, client: "Client", workspace: str, name: str, agent: str) -> None:
        self.client = client
        self.workspace = workspace
        self.name = name
        self.agent = agent
        self._tickets: dict[str, str] = {}

    async def open(self, runtime: Runtime) -> Chat:
        """The real handle, for use inside `Client.call`."""
        return await runtime.workspace(self.workspace).conversation(self.name, agent=self.agent)

    async def attempt(self, function: Callable[[Chat], Awaitable[object]]) -> None:
        """Call `function` once with the real handle, whether it is then interrupted or refused."""

        async def attempt(runtime: Runtime) -> None:
            await function(await self.open(runtime))

        with suppress(Interrupted, *REFUSALS):
            await self.client.call(attempt)

    async def send(self, text: str, *, key: str | None = None, **more: Any) -> "ClientRun | None":
        """None if it was not acknowledged: it was refused, or was interrupted and had no `key`."""
        client = self.client
        ticket = client.ticket("send")
        if key is not None:
            ticket = self._tickets.setdefault(key, ticket)

        async def send(runtime: Runtime) -> ClientRun | None:
            chat = await self.open(runtime)
            client.observe(seen.Sending(ticket, chat.id, self.agent, text))
            try:
                run = await chat.send(text, key=key, **more)
            except (Overloaded, *REFUSALS) as error:
                client.observe(seen.Refused(ticket, chat.id, type(error).__name__))
                raise
            if not run.id:  # A command that is answered at once stores no message.
                client.observe(seen.Refused(ticket, chat.id, "answered"))
                return None
            client.observe(seen.Sent(ticket, chat.id, run.id))
            return ClientRun(self, chat.id, run.id)

        with suppress(Interrupted, *REFUSALS):
            return await (client.call if key is None else client.insist)(send)
        return None

    async def stop(self) -> None:
        async def stop(runtime: Runtime) -> None:
            chat, ticket = await self.open(runtime), self.client.ticket("stop")
            self.client.observe(seen.Stopping(ticket, chat.id))
            await chat.stop()
            self.client.observe(seen.Stopped(ticket))

        with suppress(NotFound):
            await self.client.insist(stop)

    async def idle(self) -> None:
        async def idle(runtime: Runtime) -> None:
            await (await self.open(runtime)).idle()

        with suppress(NotFound):
            await self.client.insist(idle)

    async def delete(self) -> None:
        async def delete(runtime: Runtime) -> None:
            chat = await self.open(runtime)
            self.client.observe(seen.Deleting(chat.id, self.workspace, self.name))
            await chat.delete(force=True)
            self.client.observe(seen.Deleted(chat.id))

        with suppress(NotFound):
            await self.client.insist(delete)

    def taken_over(self) -> AbstractAsyncContextManager[None]:
        """Take the conversation over for the length of the block, unless somebody else has."""
        client = self.client

        async def take_over(runtime: Runtime) -> None:
            chat = await self.open(runtime)
            await chat.take_over()
            client.observe(seen.Held(chat.id))

        async def hand_back(runtime: Runtime) -> None:
            chat = await self.open(runtime)
            client.observe(seen.Releasing(chat.id))
            await chat.hand_back(client.ticket("note"))

        return _holding(client, (self.workspace, self.name), take_over, hand_back)

    async def control_goal(self, control: Control) -> None:
        async def control_goal(runtime: Runtime) -> None:
            chat = await self.open(runtime)
            if control == "resume":
                self.client.observe(seen.Resuming(chat.id))
            goal = await chat.control_goal(control)
            self.client.observe(seen.GoalControlled(chat.id, goal.id, goal.status))

        with suppress(*REFUSALS):
            await self.client.insist(control_goal)

    def follow(self) -> None:
        """Read the conversation from its start until the end, and anew after each interruption."""
        client = self.client

        async def read_conversation(runtime: Runtime) -> None:
            name = client.ticket("subscriber")
            try:
                chat = await self.open(runtime)
                client.farewells[name] = seen.CaughtUp(name, chat.id)
                async for item in chat.events(replay=True):
                    if isinstance(item, Message):
                        client.observe(seen.SawMessage(name, chat.id, item.seq, item.text))
                    else:
                        client.observe(seen.saw(name, item))
                    await client.dawdle()
            except NotFound:
                pass
            finally:
                client.farewells.pop(name, None)

        client.subscribe(read_conversation, endless=True)


class ClientRun:
    def __init__(self, chat: ClientChat, conversation_id: str, run_id: str) -> None:
        self.id = run_id
        self._chat = chat
        self._client = chat.client
        self._conversation_id = conversation_id

    async def open(self, runtime: Runtime) -> Run:
        """The real handle, for use inside `Client.call`."""
        return await runtime.workspace(self._chat.workspace).run(self.id)

    async def wait(self) -> AgentRunLog | None:
        """The closed log at the end of its recoveries, or None if it has been deleted."""

        async def wait(runtime: Runtime) -> AgentRunLog:
            log = await (await self.open(runtime)).wait()
            self._client.observe(seen.Waited(self._conversation_id, log))
            return log

        with suppress(NotFound):
            return await self._client.insist(wait)
        return None

    async def stop(self) -> None:
        async def stop(runtime: Runtime) -> None:
            run, ticket = await self.open(runtime), self._client.ticket("stop")
            self._client.observe(seen.Stopping(ticket, self._conversation_id, self.id))
            log = await run.stop()
            self._client.observe(seen.Stopped(ticket))
            self._client.observe(seen.Waited(self._conversation_id, log))

        with suppress(NotFound):
            await self._client.insist(stop)

    async def retry(self) -> "ClientRun | None":
        async def retry(runtime: Runtime) -> ClientRun:
            run = await self.open(runtime)
            self._client.observe(seen.Retrying(self._conversation_id))
            return ClientRun(self._chat, self._conversation_id, (await run.retry()).id)

        with suppress(Interrupted, *REFUSALS):
            return await self._client.call(retry)
        return None

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Pause the run for the length of the block, unless somebody has paused one here."""
        client = self._client

        async def pause(runtime: Runtime) -> None:
            await (await self.open(runtime)).pause()
            client.observe(seen.Held(self._conversation_id, self.id))

        async def resume(runtime: Runtime) -> None:
            client.observe(seen.Releasing(self._conversation_id, self.id))
            await (await self.open(runtime)).resume()

        return _holding(client, (self._conversation_id,), pause, resume)

    def follow(self, after: int = 0, *, reconnect_every: int | None = None) -> None:
        """Read the run's events up to `done`, resuming after each interruption."""
        client = self._client
        name, cursor, done = client.ticket("subscriber"), after, False
        breaks = set(range(reconnect_every, 50, reconnect_every)) if reconnect_every else set()

        async def read_run(runtime: Runtime) -> None:
            nonlocal cursor, done
            with suppress(NotFound):
                while not done:
                    async for event in (await self.open(runtime)).events(cursor):
                        client.observe(seen.saw(name, event, after))
                        cursor, done = event.seq, event.type == "done"
                        await client.dawdle()
                        if cursor in breaks and not done:
                            breaks.remove(cursor)
                            break
                    else:
                        assert done, f"The events of run {self.id} ended without `done`."

        client.subscribe(read_run, endless=False)


@asynccontextmanager
async def _holding(
    client: "Client",
    what: tuple[str, ...],
    hold: Callable[[Runtime], Awaitable[None]],
    release: Callable[[Runtime], Awaitable[None]],
) -> AsyncIterator[None]:
    if what in client.holds:
        yield
        return
    client.holds.add(what)
    with suppress(NotFound):
        await client.insist(hold)
    yield
    with suppress(*REFUSALS):
        await client.insist(release)
    client.holds.remove(what)
