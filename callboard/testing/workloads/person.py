"""One of the callers of the random workload."""

from collections.abc import Sequence
from random import Random
from typing import Any

from callboard.testing.simulator.client import Client
from callboard.testing.simulator.handles import ClientChat, ClientRun

PAUSES_S = (0, 0, 0.002, 0.02, 0.1, 0.3, 2)


class Person:
    """One of the callers. Several may share a conversation, and talk to different agents in it."""

    def __init__(self, client: Client, prompts: Sequence[str]) -> None:
        self.client = client
        self.random = random = Random(client.random.getrandbits(32))
        agent = random.choice(client.agents)
        self.chat: ClientChat = client.chat(random.choice("aab"), agent.name, agent.workspace)
        self.run: ClientRun | None = None
        self._prompts = prompts

    def message(self) -> str:
        return f"{self.client.ticket('m')}: {self.random.choice(self._prompts)}".strip()

    async def say(self, text: str, **options: Any) -> None:
        self.run = await self.chat.send(text, **options) or self.run

    async def hesitate(self) -> None:
        if pause_s := self.random.choice(PAUSES_S):
            await self.client.sleep(pause_s)
