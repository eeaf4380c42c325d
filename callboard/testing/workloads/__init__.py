"""The random workload. To extend it, write an act and give it a weight in `ACTS` or `CAST_ACTS`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Final

from callboard.testing.simulator.client import Client
from callboard.testing.workloads import oversight, talk
from callboard.testing.workloads.person import Person

Workload = Callable[[Client], Awaitable[None]]
Acts = Mapping[Callable[[Person], Awaitable[None]], float]

ACTS: Final[Acts] = {
    talk.send: 3,
    talk.send_with_key: 3,
    talk.send_with_cap: 0.5,
    talk.send_as_it_closes: 2,
    talk.wait: 2,
    talk.stop: 1.5,
    talk.retry: 0.5,
    talk.follow_run: 3,
    talk.follow_chat: 0.5,
    talk.follow_published: 0.3,
    talk.delete: 0.4,
    talk.reopen: 0.4,
    oversight.pause: 0.8,
    oversight.take_over: 0.8,
}

# These ask things of a model that only the cast's is sure to understand.
CAST_ACTS: Final[Acts] = {
    **ACTS,
    talk.mention: 0.5,
    talk.compact: 0.8,
    oversight.approve: 1,
    oversight.set_mode: 0.4,
    oversight.plan: 0.3,
    oversight.set_goal: 1,
}


def random_traffic(prompts: Sequence[str], acts: Acts = ACTS) -> Workload:
    """One to three people, each of whom sends a message and then does a few of the `acts`."""

    async def behave(person: Person) -> None:
        random = person.random
        await random.choice((talk.send, talk.send_with_key))(person)
        for act in random.choices(list(acts), list(acts.values()), k=random.randint(1, 4)):
            await person.hesitate()
            await act(person)

    async def workload(client: Client) -> None:
        for _ in range(client.random.choice((1, 1, 2, 2, 3))):
            client.spawn(behave, Person(client, prompts))

    return workload
