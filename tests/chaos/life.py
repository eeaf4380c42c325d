"""One process of a round: it opens the runtime, takes up what its callers left, and loads it."""

import os
import traceback
from contextlib import suppress
from itertools import count
from random import Random

import anyio
from msgspec.structs import replace

from callboard import Busy, Context, InvalidInput, Limits, NotFound, Overloaded, Runtime, tool
from callboard.machine import Machine
from callboard.supervision import System
from callboard.testing import FunctionModel, cast
from callboard.testing import observations as seen
from callboard.testing.witness import witnessed

CALLERS = 6
PAUSES_S = (0, 0, 0.001, 0.004, 0.015)
LIMITS = Limits(steering_queue=4, recovery_backoff_s=0.002, conversation_idle_s=0.03, agent_wakes=2)


def append(path, content):
    """One write, with no buffer for a kill to take."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, content)
    os.close(file)


class Life(Machine):
    """`earlier` is what the callers recorded in the round's earlier processes."""

    agents = cast.AGENTS
    names = "abcdefgh"

    def __init__(self, folder, earlier, seed):
        self.folder = folder
        self.earlier = earlier
        self.random = Random(seed)
        number = sum(isinstance(each, seen.Opened) for each in earlier)
        self._numbers = count(number * 100_000 + 1)

    def observe(self, observation):
        append(self.folder / "record", seen.encode([observation]))

    def system(self, on_crash):
        def crashed(actor, error):
            self.observe(seen.Crashed(actor, "".join(traceback.format_exception(error)), False))

        return System(on_crash=crashed)

    async def live(self, last):
        """Only the `last` one ends by itself: it adds no load, and lets every run finish."""
        self.observe(seen.Opened())
        options = {"agents": self._agents(), "limits": LIMITS, "approver": self._approver}
        opening = Runtime.open(self.folder / "data", machine=self, **cast.OPTIONS, **options)
        async with opening as self.runtime, anyio.create_task_group() as background:
            background.start_soon(self._answer_what_is_pending)
            async with anyio.create_task_group() as self.tasks:
                await self._take_up()
                for _ in range(0 if last else CALLERS):
                    self.tasks.start_soon(self._caller)
            assert await self.runtime.idle() == []
            background.cancel_scope.cancel()
        self.observe(seen.Closed())

    # The agents

    def _agents(self):
        def effect(context):
            append(self.folder / "effects", f"{context.call_id}\n".encode())

        async def charge(what: str, context: Context) -> str:
            await self._pause()
            effect(context)
            await self._pause()
            return f"charged {what}"

        def wipe(what: str, context: Context) -> str:
            effect(context)
            return f"wiped {what}"

        async def reply(request):
            async for part in cast.follow_script(request):
                if self.random.random() < 0.2:
                    await self._pause()
                yield part

        real = [tool(charge), tool(charge, name="slow"), tool(wipe, effects=["fileDelete"])]
        tools = [*(each for each in cast.TOOLS if each.read_only), *real]
        agents = (replace(each, model=FunctionModel(reply), tools=tools) for each in self.agents)
        return [witnessed(agent, self.observe) for agent in agents]

    async def _approver(self, approval):
        self.observe(seen.Asked(approval.id))
        await self._pause()
        if answer := self.random.choice(("once", "deny", None, None)):
            self.observe(seen.answering(approval, answer))
        return answer

    async def _answer_what_is_pending(self):
        while True:
            await anyio.sleep(0.015)
            for name in await self.runtime.workspaces():
                workspace = self.runtime.workspace(name)
                for approval in await workspace.approvals():
                    answer = self.random.choice(("once", "once", "always", "deny"))
                    self.observe(seen.answering(approval, answer))
                    with suppress(NotFound):
                        await workspace.approve(approval.id, answer)
                        self.observe(seen.Answered(approval.id))

    # The callers

    async def _caller(self):
        random = self.random
        while True:
            agent = random.choice(self.agents)
            workspace = self.runtime.workspace(agent.workspace)
            chat = await workspace.conversation(random.choice(self.names), agent=agent.name)
            for _ in range(random.randint(1, 3)):
                text = f"m{next(self._numbers)}: {random.choice(cast.SCRIPTS)}".strip()
                if random.random() < 0.03:
                    text = f"/goal --max 2 {text}"
                run = await self._send(chat, self._ticket(random.choice(("key", "send"))), text)
                await self._pause()
            if run is None:
                continue
            if random.random() < 0.3:
                self.tasks.start_soon(self._follow, run, self._ticket("subscriber"), 0)
            if random.random() < 0.1:
                self.observe(seen.Stopping(ticket := self._ticket("stop"), chat.id, run.id))
                await run.stop()
                self.observe(seen.Stopped(ticket))
            self.observe(seen.Waited(chat.id, await run.wait()))

    async def _send(self, chat, ticket, text):
        self.observe(seen.Sending(ticket, chat.id, chat.agent, text))
        try:
            run = await chat.send(text, key=ticket if ticket.startswith("key") else None)
        except (Overloaded, Busy, InvalidInput) as error:
            self.observe(seen.Refused(ticket, chat.id, type(error).__name__))
            return None
        self.observe(seen.Sent(ticket, chat.id, run.id))
        return run

    async def _follow(self, run, name, after):
        async for event in run.events(after):
            self.observe(seen.saw(name, event))

    async def _take_up(self):
        """Repeat the keyed sends whose fate is unknown, and some others. Resume the subscribers."""
        keyed, reading, homes, names = {}, {}, {}, {}
        for each in self.earlier:
            if isinstance(each, seen.Sending) and each.ticket.startswith("key"):
                keyed[each.ticket] = each
            elif isinstance(each, seen.Sent | seen.Refused) and self.random.random() < 0.9:
                keyed.pop(each.ticket, None)
            elif isinstance(each, seen.Saw):
                reading[each.subscriber] = each
        for workspace in map(self.runtime.workspace, await self.runtime.workspaces()):
            for info in await workspace.conversations():
                names[info.id], homes[info.id] = info.name, workspace
            homes |= {log.id: workspace for log in await workspace.runs(limit=100_000)}
        for sending in keyed.values():
            where = sending.conversation_id
            chat = await homes[where].conversation(names[where], agent=sending.agent)
            self.tasks.start_soon(self._send, chat, sending.ticket, sending.text)
        for saw in reading.values():
            if saw.type != "done":
                run = await homes[saw.run_id].run(saw.run_id)
                self.tasks.start_soon(self._follow, run, saw.subscriber, saw.seq)

    def _ticket(self, stem):
        return f"{stem}{next(self._numbers)}"

    async def _pause(self):
        await anyio.sleep(self.random.choice(PAUSES_S))
