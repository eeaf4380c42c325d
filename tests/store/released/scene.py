"""Agents that do as their messages say, and a scene that puts a row in every table."""

import json
import random
import time
from contextlib import asynccontextmanager
from unittest.mock import patch

import anyio
import numpy as np

from callboard import (
    Agent,
    AssistantMessage,
    Attachment,
    Price,
    Rule,
    Runtime,
    Text,
    Thinking,
    ToolCall,
    Usage,
    UserMessage,
    tool,
)
from callboard.harness.recall import Index
from callboard.machine import Machine
from callboard.supervision import Source, System
from callboard.testing import FunctionModel
from tests.support import EPOCH, ask, until

SCOPES = ("conversation", "agent", "workspace")


def do(*calls):
    """A message that makes the model call these tools, one in each turn."""
    return f"do {json.dumps(calls)}"


class Embedder:
    name = "stand-in"
    least_related = 0.9

    def embed(self, texts):
        rows = [[random.Random(f"{n}{text}").gauss() for n in range(8)] for text in texts]
        return [np.float32(row / np.linalg.norm(row)) for row in rows]


class Clock(Machine, Source):
    """Starts at a fixed date, so that what is stored never grows old."""

    def __init__(self, start):
        Source.__init__(self)
        self._offset = start - time.time()

    def now(self):
        return time.time() + self._offset

    def system(self, on_crash):
        return System(source=self, on_crash=on_crash)


class Scene:
    """Until `resumed`, `hang` and the model's `think` never return."""

    def __init__(self, resumed=False, start=EPOCH):
        self.resumed = resumed
        self.start = start + 60 * resumed
        self.paid = []
        self.requests = []
        self.hanging = anyio.Semaphore(0)
        self.model = FunctionModel(self._reply)

    @asynccontextmanager
    async def open(self, data, *more_tools, **options):
        tools = [tool(self.echo, read_only=True), self.hang, tool(self.pay, effects=["prCreate"])]
        shared = {"model": self.model, "tools": [*tools, *more_tools], "autonomous": True}
        shared |= {"price": Price(input=1, output=1), "monthly_budget_cents": 2}
        agents = [Agent(name=scope, memory_scope=scope, **shared) for scope in SCOPES]
        agents.append(Agent(name="conversation", workspace="other", **shared))
        options |= {"models": [self.model], "approver": lambda _: None, "recall": True}
        with patch("callboard.runtime._embedder", lambda _: Embedder()):
            machine = Clock(self.start)
            async with Runtime.open(data, agents=agents, machine=machine, **options) as runtime:
                yield runtime

    async def echo(self, text: str) -> str:
        return text

    async def pay(self, to: str) -> str:
        self.paid.append(to)
        return f"paid {to}"

    async def hang(self) -> str:
        assert not self.resumed, "A call with effects started twice."
        await self._wait()

    async def _wait(self):
        self.hanging.release()
        await anyio.sleep_forever()

    async def _reply(self, request):
        self.requests.append(request)
        calls, turn = [], 0
        for item in reversed(request.messages):
            if isinstance(item, UserMessage) and "do [" in item.text:
                calls = json.JSONDecoder().raw_decode(item.text.partition("do ")[2])[0]
                break
            turn += isinstance(item, AssistantMessage)
        yield Usage(100, 10, cost_cents=1)
        yield Thinking("Hm.")
        yield Text("Très ")
        name, arguments = calls[turn] if turn < len(calls) else ("think", None)
        if name != "think":
            yield ToolCall(f"call-{len(request.messages)}", name, arguments)
        elif arguments is not None and not self.resumed:
            await self._wait()
        else:
            yield Text("bien.")


async def converse(runtime, name, word, **options):
    """A finished conversation that has `word` in everything that it can store."""
    for scope in SCOPES:
        chat = await runtime.conversation(name, agent=scope, **options)
        await ask(chat, do(("remember", {"fact": f"{word} is known in the {scope}."})))
    await ask(
        chat,
        do(("echo", {"text": word}), ("task", {"prompt": do(("echo", {"text": word}))})),
        author=f"{word} <{word}@example.com>",
        key=word,
        metadata={word: [1, 2.5, None, word]},
        attachments=[Attachment(word.encode() * 3, "image/png", word)],
    )
    await chat.send(f"/todo add {word}")
    await chat.set_rules([Rule("deny", command=f"rm {word}")])
    await chat.send(f"/goal {do(('complete_goal', {'summary': word}))}")
    await chat.idle()
    await ask(chat, "/compact")
    await ask(chat, f"Goodbye, {word}." + " So long." * 600)  # Long enough to be indexed.
    shelf = chat._shelf
    index = Index(shelf.store, shelf.keys.search_index, Embedder())
    with anyio.fail_after(30):
        while index.embedded_through() < shelf.last_message_seq():
            await shelf.store.settled()
            await anyio.lowlevel.checkpoint()
    return chat


async def stage_everything(scene, runtime):
    """Leaves five conversations with open runs."""
    await runtime.put_agent(Agent(name="stored", model=scene.model, role="Made at run time."))
    await runtime.set_rules([Rule("deny", effect="gitPush")])
    await converse(runtime, "finished", "marmot")
    await ask(await runtime.workspace("other").conversation("finished"), "Hello from elsewhere.")

    async def begin(name, text):
        chat = await runtime.conversation(name, agent="conversation")
        return chat, await chat.send(text)

    chat, _ = await begin("in a tool", do(("hang", {})))
    await scene.hanging.acquire()
    await chat.send("A steer that waits.", key="steer")
    await begin("in a subagent", do(("task", {"prompt": do(("think", {}))})))
    await scene.hanging.acquire()
    await begin("in a goal", f"/goal {do(('think', {}))} --max 2")
    await scene.hanging.acquire()
    _, run = await begin("in an approval", do(("pay", {"to": "the baker"})))
    await until(run, "toolCall")
    while not await runtime.approvals():
        await runtime._stage.store.bells.wait(run._shelf.id)
    chat = await runtime.conversation("taken over", agent="conversation")
    await chat.take_over("a person")
    await chat.send("When you can.")
    await runtime.budget("conversation")
