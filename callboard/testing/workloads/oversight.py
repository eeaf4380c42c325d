"""Holding runs back, answering their questions, changing their mode and giving them goals."""

from contextlib import suppress
from typing import Any, Final

from callboard.domain.errors import NotFound
from callboard.domain.goal import Control
from callboard.runtime import Runtime
from callboard.testing import observations as seen
from callboard.testing.workloads.person import Person
from callboard.testing.workloads.talk import send

CONTROLS: Final[list[list[Control]]] = [[], ["cancel"], ["pause"], ["pause", "resume"]]


async def pause(person: Person) -> None:
    if person.random.random() < 0.7:
        await send(person)  # Or the run would mostly be over already.
    if person.run is not None:
        async with person.run.paused():
            await _meanwhile(person)


async def take_over(person: Person) -> None:
    async with person.chat.taken_over():
        await _meanwhile(person)


async def approve(person: Person) -> None:
    answer: Any = person.random.choice(("once", "once", "always", "deny"))
    client = person.client

    async def answer_all(runtime: Runtime) -> None:
        workspace = runtime.workspace(person.chat.workspace)
        for approval in await workspace.approvals():
            with suppress(NotFound):
                client.observe(seen.answering(approval, answer))
                await workspace.approve(approval.id, answer)
                client.observe(seen.Answered(approval.id))

    await client.insist(answer_all)


async def set_mode(person: Person) -> None:
    mode: Any = person.random.choice(("chat", "plan", "review"))
    await person.chat.attempt(lambda chat: chat.set_mode(mode))


async def plan(person: Person) -> None:
    await person.say(f"/plan {person.client.ticket('m')}: look submit_plan")


async def set_goal(person: Person) -> None:
    random = person.random
    await person.chat.idle()
    work = random.choice(("look", "slow charge", "slow task", "task charge", "look complete_goal"))
    bound = random.choice(("--max 1", "--max 3", "--budget 2.5", "--budget 5"))
    text = f"/{random.choice(('goal', 'loop'))} {bound} {person.client.ticket('m')}: {work}"
    await person.say(text, key=random.choice((None, person.client.ticket("key"))))
    for control in random.choice(CONTROLS):
        await person.hesitate()
        await person.chat.control_goal(control)


async def _meanwhile(person: Person) -> None:
    await person.client.sleep(person.random.choice((0, 0.1, 3, 200)))
    if (luck := person.random.random()) < 0.3:
        await send(person)
    elif luck < 0.4:
        await person.chat.stop()
