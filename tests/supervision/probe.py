"""An actor that does what it is told, and a tree to keep it in."""

from contextlib import asynccontextmanager
from functools import partial

import anyio

from callboard.supervision import Actor, Child, Supervision, System

settle = anyio.wait_all_tasks_blocked


def boom(*_):
    raise ValueError("boom")


def itself(actor):
    return actor


class Probe(Actor):
    """Calls a callable message with itself, and notes any other."""

    def __init__(self, log, children=(), policy=Actor.supervision, start=None, stop=None):
        self.log, self.specs, self.supervision = log, children, policy
        self.start_hook, self.stop_hook = start, stop

    def started(self):
        self.log.append(f"+{self.ref.name}")
        for spec in self.specs:
            self.spawn(spec)
        return self.start_hook and self.start_hook(self)

    def receive(self, message):
        return message(self) if callable(message) else self.log.append(message)

    def stopped(self, reason):
        self.log.append(f"-{self.ref.name}")
        return self.stop_hook and self.stop_hook(self)


class Tree:
    def __init__(self, **options):
        self.log, self.crashes = [], []
        self.system = System(on_crash=lambda *crash: self.crashes.append(crash), **options)

    def child(self, name, *children, policy=Actor.supervision, start=None, stop=None, **spec):
        return Child(name, partial(Probe, self.log, children, policy, start, stop), **spec)

    @asynccontextmanager
    async def running(self, *children, **policy):
        """Yield the children's refs, with the log of their start already cleared."""
        root = self.child("root", *children, policy=Supervision(**policy))
        async with self.system.running(root) as self.root:
            self.log.clear()
            yield await self.root.ask(lambda actor: actor.children)
        assert self.system.pending_timers == 0

    def story(self):
        return " ".join(map(str, self.log))
