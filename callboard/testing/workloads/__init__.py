"""The random workload. To extend it, write an act and give it a weight in `ACTS` or `CAST_ACTS`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Final

from callboard.testing.simulator.client import Client
from callboard.testing.workloads import oversight, talk
from callboard.testing.workloads.person import Person

Workload = Callable[[Client], Awaitable[None]]
Act = Callable[[Person], Awaitable[None]]
Acts = Mapping[Act, float]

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
    oversight.pause: 1.2,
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
    oversight.set_goal: 2,
}


def random_traffic(prompts: Sequence[str], acts: Acts = ACTS) -> Workload:
    """One to three people, each of whom sends a message and then does a few of the `acts`.

    Half of the seeds keep to a handful of acts and prompts, so that rare ones meet each other.
    """

    async def behave(person: Person, chosen: list[Act]) -> None:
        random = person.random
        await random.choice((talk.send, talk.send_with_key))(person)
        for act in random.choices(chosen, [acts[each] for each in chosen], k=random.randint(1, 4)):
            await person.hesitate()
            await act(person)

    async def workload(client: Client) -> None:
        random, chosen, said = client.random, list(acts), prompts
        if random.random() < 0.5:
            chosen, said = random.choices(chosen, k=3), random.choices(prompts, k=2)
        for _ in range(random.choice((1, 1, 2, 2, 3))):
            client.spawn(behave, Person(client, said), chosen)

    return workload
