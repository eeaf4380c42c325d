"""Sending, waiting, stopping and following."""

from contextlib import suppress
from functools import partial

from callboard.domain.errors import NotFound
from callboard.runtime import Runtime
from callboard.testing.workloads.person import Person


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

    async def await_usage(runtime: Runtime) -> None:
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


async def retry(person: Person) -> None:
    if person.run is not None:
        await person.run.wait()
        person.run = await person.run.retry() or person.run


async def mention(person: Person) -> None:
    peers = [each.name for each in person.client.agents if each.workspace == person.chat.workspace]
    await person.say(f"{' '.join(f'@{name}' for name in peers)} {person.message()}")


async def compact(person: Person) -> None:
    await person.chat.attempt(lambda chat: chat.send("/compact"))
