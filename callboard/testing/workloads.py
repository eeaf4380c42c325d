"""The random workload. To extend it, write an act and give it a weight in `ACTS`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, Final

from callboard.domain.errors import NotFound
from callboard.testing.simulator.client import Client
from callboard.testing.simulator.handles import ClientChat, ClientRun

Workload = Callable[[Client], Awaitable[None]]

PAUSES_S: Final = (0, 0, 0.002, 0.02, 0.1, 0.3, 2)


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


async def send(person: Person) -> None:
    await person.say(person.message())


async def send_with_key(person: Person) -> None:
    text, key = person.message(), person.client.ticket("key")
    if person.random.random() < 0.2:
        person.client.spawn(partial(person.say, text, key=key))
    await person.say(text, key=key, metadata={"key": key})
    if person.random.random() < 0.2:
        await person.say(text, key=key)


async def send_with_cap(person: Person) -> None:
    await person.say(person.message(), max_cost_cents=person.random.choice((0, 1, 2.5)))


async def send_as_it_closes(person: Person) -> None:
    """Send on hearing the usage event of a turn, which is the last thing before a run closes."""
    if (run := person.run) is None:
        return

    async def await_usage(runtime: Any) -> None:
        with suppress(NotFound):
            previous = ""
            async for event in (await run.open(runtime)).events():
                if (previous, event.type) == ("text", "usage") and person.random.random() < 0.7:
                    return
                previous = event.type

    await person.client.insist(await_usage)
    await send(person)


async def wait(person: Person) -> None:
    await (person.run.wait() if person.run else person.chat.idle())


async def stop(person: Person) -> None:
    await (person.run if person.run and person.random.random() < 0.5 else person.chat).stop()


async def follow_run(person: Person) -> None:
    if person.run is not None:
        random = person.random
        person.run.follow(random.choice((0, 0, 3)), reconnect_every=random.choice((None, 2, 5)))


async def follow_chat(person: Person) -> None:
    person.chat.follow()


async def follow_published(person: Person) -> None:
    person.client.follow_published()


async def delete(person: Person) -> None:
    await person.chat.delete()


async def reopen(person: Person) -> None:
    await person.client.reopen()


ACTS: Final[dict[Callable[[Person], Awaitable[None]], float]] = {
    send: 3,
    send_with_key: 3,
    send_with_cap: 0.5,
    send_as_it_closes: 2,
    wait: 2,
    stop: 1.5,
    follow_run: 3,
    follow_chat: 0.5,
    follow_published: 0.3,
    delete: 0.4,
    reopen: 0.4,
}


def random_traffic(prompts: Sequence[str]) -> Workload:
    """One to three people, each of whom sends a message and then does a few of the `ACTS`."""

    async def behave(person: Person) -> None:
        random = person.random
        await random.choice((send, send_with_key))(person)
        for act in random.choices(list(ACTS), list(ACTS.values()), k=random.randint(1, 4)):
            if pause_s := random.choice(PAUSES_S):
                await person.client.sleep(pause_s)
            await act(person)

    async def workload(client: Client) -> None:
        for _ in range(client.random.choice((1, 1, 2, 2, 3))):
            client.spawn(behave, Person(client, prompts))

    return workload
